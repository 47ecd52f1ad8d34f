"""What workers run under any CPython from 3.9 on. It needs only the standard library."""
