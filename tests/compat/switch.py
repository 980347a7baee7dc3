"""Pauses agents in a SQLite file, or resumes them: ``switch.py pause|resume FILE NAME...``.

Like `transcribe`, it runs on either engine. It prints what the resumed agents return.
"""

import json
import sys
from pathlib import Path

from agents import MODELS, SCENARIOS
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from transcribe import plain

action, file, *names = sys.argv[1:]
notes = Path("notes.json")
paused = {} if action == "pause" else json.loads(notes.read_text())
with SqliteSaver.from_conn_string(file) as saver:
    for name in names:
        build, answers, _, _ = SCENARIOS[name]
        MODELS.clear()
        agent, config = build(checkpointer=saver), {"configurable": {"thread_id": name}}
        if action == "pause":
            for input in ({"messages": "Go."}, *(Command(resume=a) for a in answers[:-1])):
                [question] = agent.invoke(input, config)["__interrupt__"]
            paused[name] = question.id, [model.said for model in MODELS]
        else:
            question, counts = paused[name]
            for model, said in zip(MODELS, counts):
                model.said = said
            result = agent.invoke(Command(resume={question: answers[-1]}), config)
            print(json.dumps(plain(result), sort_keys=True))
notes.write_text(json.dumps(paused))
