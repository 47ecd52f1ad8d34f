// Prints the length of the longest piece that its standard input has twice, from each place in it.
#include <stdio.h>

int main(void) {
  static char text[1 << 12];
  const int length = fread(text, 1, sizeof text, stdin);
  for (int from = 0; from < length; ++from) {
    int longest = 0;
    for (int other = 0; other < length; ++other) {
      int run = 0;
      while (other != from && from + run < length && other + run < length &&
             text[from + run] == text[other + run])
        ++run;
      if (run > longest) longest = run;
    }
    printf("%d\n", longest);
  }
}
