"""The superstep machine: plain functions over plain data. No I/O, no await, no clock."""
