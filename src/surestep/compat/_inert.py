"""Classes that can be imported, subclassed and put in annotations, but not used."""

from typing import Any, NoReturn

from surestep._absent import sentence


def inert(name: str, advice: str) -> type:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(sentence(name, advice))

    subscript = classmethod(lambda cls, item: cls)
    return type(name, (), {"__init__": refuse, "__class_getitem__": subscript, "__doc__": advice})
