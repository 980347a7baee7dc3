import sys

import pytest

from surestep.cli import main

APP = """
from surestep.graph import START, StateGraph

inner = StateGraph(dict).add_node("deep", dict).add_edge(START, "deep").compile()
builder = StateGraph(dict).add_node("greet", inner).add_edge(START, "greet")
graph = builder.compile()
number = 1

def make():
    return builder

async def amake():
    return graph

def broken():
    return 1 / 0
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    (tmp_path / "shop/flow.py").write_text(APP)
    (tmp_path / "shop/relative.py").write_text("from .flow import graph")
    (tmp_path / "app.py").write_text(APP, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "json.py").write_text(APP)
    (tmp_path / "typo.py").write_text("graph = (")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("app", "shop")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "target",
    [
        "app.py:graph",
        "app.py:builder",
        "app.py:make",
        "app:amake",
        "shop.flow:graph",
        "shop/relative.py:graph",
    ],
)
def test_each_way_to_name_a_graph(target, capsys):
    assert main(["draw", target]) == 0
    assert "__start__ --> greet;" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "mark"),
    [("g.PNG", b"\x89PNG"), ("g.svg", b"<svg"), ("g.mmd", b"graph TD"), ("g.txt", b"| greet |")],
)
def test_the_file_name_chooses_the_format(name, mark, tmp_path):
    assert main(["draw", "app.py:graph", "-o", name]) == 0
    assert mark in (tmp_path / name).read_bytes()


def test_xray_and_ascii(capsys):
    assert main(["draw", "app.py:graph", "--xray", "--ascii"]) == 0
    assert "| deep |" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("app.py", "as app.py:graph"),
        ("absent.py:graph", "no file absent.py"),
        ("absent:graph", "No module named 'absent'"),
        ("app.py:grpah", "Its graphs are: inner, builder, graph"),
        ("app.py:number", "gives a builtins.int"),
        ("app.py:broken", "app.py:16: ZeroDivisionError"),
        ("typo.py:graph", "SyntaxError"),
        ("json.py:graph", "Rename it"),
        ("app.py:graph -o g.bmp", "must end in one of .png"),
        ("app.py:graph -o absent/g.mmd", "No such file"),
    ],
)
def test_mistakes_get_one_line(arguments, message, capsys):
    assert main(["draw", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
