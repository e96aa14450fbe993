"""What runs inside the user's program. It needs only the standard library of Python 3.9."""
