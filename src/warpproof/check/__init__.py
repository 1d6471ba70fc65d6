"""The one pipeline: execute a subject, decide, audit."""
