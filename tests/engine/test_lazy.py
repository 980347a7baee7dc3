"""Attributes that are worked out when first read."""

from itertools import count

from surestep._engine.lazy import lazy


def test_each_instance_works_out_its_value_once():
    numbers = count(1)

    class Ticket:
        @lazy
        def number(self):
            """Its place in the queue."""
            return next(numbers)

    first, second = Ticket(), Ticket()
    assert [second.number, second.number, first.number] == [1, 1, 2]
    assert Ticket.number.__doc__ == "Its place in the queue."
