# Racing threads, while the compiler and the collector run.
prepare() {
    cat >Race.java <<'END'
import java.util.*;
import java.util.stream.*;

public class Race {
    static int hash;

    public static void main(String[] args) {
        Map<Integer, String> kept = Collections.synchronizedMap(new HashMap<>());
        IntStream.range(0, 3).mapToObj(id -> new Thread(() -> {
            for (int i = 0; i < 400_000; i++) {
                hash = hash * 31 + id;
                kept.put(i % 5000, id + ":" + i);
            }
        })).peek(Thread::start).collect(Collectors.toList()).forEach(thread -> {
            try { thread.join(); } catch (InterruptedException never) { throw new AssertionError(never); }
        });
        System.gc();
        System.out.println(hash + " " + kept.get(7) + " " + new Object().hashCode() + " " + UUID.randomUUID());
    }
}
END
    javac Race.java
}

main() { java Race; }
