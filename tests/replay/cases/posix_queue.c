/* A thread waits on a POSIX message queue. */
#include "case.h"
#include <mqueue.h>

static void *receive(void *queue) {
    long value;
    unsigned priority;
    check(mq_receive((long)queue, (void *)&value, sizeof value, &priority) == sizeof value);
    say("%ld\n= %u\n", value, priority);
    return 0;
}

int main(void) {
    char name[32];
    long value = chance();
    sprintf(name, "/case-%ld", value);
    mqd_t queue = mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, &(struct mq_attr){0, 1, sizeof value});
    check(mq_unlink(name) == 0 && queue >= 0);
    pthread_t thread = start(receive, queue);
    usleep(2000);
    check(mq_send(queue, (void *)&value, sizeof value, 9) == 0);
    pthread_join(thread, 0);
}
