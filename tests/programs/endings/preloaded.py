"""Stands for a library that the template imports, and that programs leave things with."""

import zipfile

things = []


class Holder:
    pass


def archive(name):
    """Unreadable unless it is closed."""
    opened = zipfile.ZipFile(name, "w")
    opened.writestr(zipfile.ZipInfo("entry"), "data")
    return opened
