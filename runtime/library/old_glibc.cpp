// A new libstdc++ calls a form of strtoul that only glibc 2.38 has, and hosts may be older. So it gets the
// old one.
extern "C" {
unsigned long old_strtoul(const char* text, char** end, int base) __asm__("strtoul");
unsigned long new_strtoul(const char* text, char** end, int base) __asm__("__isoc23_strtoul");

unsigned long new_strtoul(const char* text, char** end, int base) { return old_strtoul(text, end, base); }
}
