/* The program against which size.c's flash is measured. */
int main(void) { return 0; }
