"""Bytes to Trace and Trace to bytes. Everything particular to a producer ends here."""
