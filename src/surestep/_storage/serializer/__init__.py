"""Turns values into bytes and back, without calling anything that the bytes name.

The bytes are JSON. A value that JSON lacks is split into parts by its `Form`, and written as an
object whose first key, ``"$"``, holds the form's tag. Each module imports only from the rows below.

    jsonplus, display       the two serializers
    encoding, decoding      a value to JSON by the form of its type, and back by its tag
    records, messages       the forms of users' classes, and of chat messages
    classes                 which classes are data, their stored names, and finding them again
    models, layouts         where pydantic models and other data classes keep their state
    standard, libraries     the forms of the standard library's values, and of numpy's and others'
    registry                the forms that users supply
    base                    what all of these share

To store a new type, add its form to `standard` or `libraries`.
"""
