# Goroutines, the collector, and preemption by signal.
prepare() {
    cat >race.go <<'END'
package main

import ("fmt"; "runtime"; "sync"; "time")

var spins, total int

func main() {
	go func() { for { spins++ } }()
	var group sync.WaitGroup
	for id := 0; id < 4; id++ {
		group.Add(1)
		go func(id int) {
			defer group.Done()
			words := map[string]int{}
			for i := 0; i < 50000; i++ { words[fmt.Sprint(i)] = i; total++ }
			runtime.GC()
			for word := range words { fmt.Println(id, word, spins, total, time.Now().Nanosecond()); break }
		}(id)
	}
	group.Wait()
}
END
    go build -o race race.go
}

main() { ./race; }
