/* Processes race in a System V segment, and use its semaphores and messages. */
#include "case.h"
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

int main(void) {
    int segment = shmget(IPC_PRIVATE, 10000, 0600), set = semget(IPC_PRIVATE, 2, 0600), queue = msgget(IPC_PRIVATE, 0600);
    struct { long kind, value; } message = {1, chance()};
    volatile long *word = shmat(segment, 0, 0);
    word[1100] = message.value;
    check(shmdt((void *)word) == 0);
    pid_t child = fork();
    word = shmat(segment, 0, 0);
    check(word[1100] == message.value);
    for (int i = 0; i < 10000000; i++) ++*word;
    if (!child) {
        message.value = *word;
        check(msgsnd(queue, &message, 8, 0) == 0 && semop(set, &(struct sembuf){1, 5, 0}, 1) == 0);
        return 0;
    }
    unsigned short values[2];
    check(msgrcv(queue, &message, 8, 0, 0) == 8 && semop(set, &(struct sembuf){1, -2, 0}, 1) == 0);
    check(status_of(child) == 0 && semctl(set, 0, GETALL, values) == 0);
    say("%ld %ld\n= %d %d\n", *word, message.value, values[0], values[1]);
    check(!shmctl(segment, IPC_RMID, 0) && !semctl(set, 0, IPC_RMID) && !msgctl(queue, IPC_RMID, 0));
}
