"""The machine: what it is, how busy it was, and the lock that lets one job at a time use it for timing."""
