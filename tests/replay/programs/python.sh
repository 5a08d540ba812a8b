# Threads, processes, shared memory and asyncio.
main() {
    /usr/bin/python3 - <<'END'
import asyncio, multiprocessing, random, threading

order = []
def append(name):
    for _ in range(200000):
        order.append(name)
threads = [threading.Thread(target=append, args=(name,)) for name in "abc"]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
print(hash("".join(order)), sum(a != b for a, b in zip(order, order[1:])))

total = multiprocessing.RawValue("l")
def race(count):
    for _ in range(count):
        total.value += 1
    return random.random()
with multiprocessing.get_context("fork").Pool(3) as pool:
    print(list(pool.imap_unordered(race, [50000] * 6)), total.value)

async def echo():
    child = await asyncio.create_subprocess_exec("date", "+%N", stdout=asyncio.subprocess.PIPE)
    return (await child.communicate())[0]
print(asyncio.run(echo()))
END
}
