# A parallel build.
main() {
    for n in 1 2 3 4; do printf '#include <stdio.h>\nvoid f%s(void) { puts(__TIME__); }\n' $n >f$n.c; done
    echo 'void f3(void); int main(void) { f3(); }' >program.c
    echo 'program: program.o f1.o f2.o f3.o f4.o' >Makefile
    make -B -j2 CFLAGS=-O2
    ./program
}
