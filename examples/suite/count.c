// Counts each letter of its standard input, many times over, and writes the counts to counts.bin.
#include <stdio.h>

#include "clock.h"

int main(void) {
  static unsigned char text[1 << 16];
  const size_t length = fread(text, 1, sizeof text, stdin);
  unsigned counts[26] = {0};
  const double start = now();
  for (int pass = 0; pass < 200; ++pass)
    for (int letter = 0; letter < 26; ++letter)
      for (size_t i = 0; i < length; ++i) counts[letter] += text[i] == 'a' + (letter + pass) % 26;
  fprintf(stderr, "kernel: %.9f s\n", now() - start);
  FILE* file = fopen("counts.bin", "wb");
  return !file || fwrite(counts, sizeof counts, 1, file) != 1 || fclose(file);
}
