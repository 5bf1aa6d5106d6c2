/* Answers every request, which must have no body, with "$VERSION PID" on 127.0.0.1:$PORT. Keeps connections alive. */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_DESCRIPTORS = 65536, BATCH = 64 };

static char reply[256];
static int reply_length;
/* How much of the blank line that ends a request each connection has sent. */
static unsigned char matched[MOST_DESCRIPTORS];

static void watch(int poller, int fd) {
    if (fd >= MOST_DESCRIPTORS || epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}))
        close(fd);
    else
        matched[fd] = 0;
}

static void serve(int fd) {
    char bytes[4096];
    ssize_t count = read(fd, bytes, sizeof bytes);
    if (count <= 0) close(fd);
    for (ssize_t at = 0; at < count; at++) {
        matched[fd] = bytes[at] == "\r\n\r\n"[matched[fd]] ? matched[fd] + 1 : 0;
        if (matched[fd] == 4) {
            matched[fd] = 0;
            send(fd, reply, reply_length, MSG_NOSIGNAL);
        }
    }
}

int main(void) {
    const char *port = getenv("PORT"), *version = getenv("VERSION");
    if (!port || !version) errx(2, "set PORT and VERSION");
    char body[32];
    int length = snprintf(body, sizeof body, "%d %d", atoi(version), getpid());
    reply_length = snprintf(reply, sizeof reply, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", length, body);

    struct sockaddr_in address = {AF_INET, htons(atoi(port)), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), poller = epoll_create1(0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 4096)) err(1, "port %s", port);
    watch(poller, listener);

    for (;;) {
        struct epoll_event events[BATCH];
        int ready = epoll_wait(poller, events, BATCH, -1);
        for (int each = 0; each < ready; each++) {
            int fd = events[each].data.fd;
            if (fd != listener) serve(fd);
            else if ((fd = accept(listener, NULL, NULL)) >= 0) watch(poller, fd);
        }
    }
}
