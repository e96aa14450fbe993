class ProfkitError(Exception):
    """Bad input or usage. The message is one line that names the cause."""


LATER_VERSION = "this file was written by a later profkit; upgrade to read it"
