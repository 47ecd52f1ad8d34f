runs: runs.c
	$(CC) $(CFLAGS) -o $@ $< $(LDFLAGS)
