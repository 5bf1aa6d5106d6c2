/* A counter that survives deploys: POST adds one, and anything else reads it.
 * It takes no lock, because the previous launch is stopped before this one starts. */
#include <arpa/inet.h>
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

static long load(void) {
    long count = 0;
    FILE *file = fopen("count", "r");
    if (file && (fscanf(file, "%ld", &count) != 1 || fclose(file)))
        errx(1, "count is damaged");
    return count;
}

/* By rename, so that a crash leaves the old count or the new one. */
static void save(long count) {
    FILE *file = fopen("count.new", "w");
    if (!file || fprintf(file, "%ld\n", count) < 0 || fflush(file) || fsync(fileno(file)) || fclose(file) ||
        rename("count.new", "count"))
        err(1, "cannot save the count");
}

static int listen_on(const char *host, const char *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(port))};
    int server = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (inet_pton(AF_INET, host, &address.sin_addr) != 1 ||
        bind(server, (struct sockaddr *)&address, sizeof address) || listen(server, 128))
        err(1, "cannot listen on %s:%s", host, port);
    return server;
}

int main(int argc, char **argv) {
    if (argc != 2 || !getenv("HOST") || !getenv("PORT"))
        errx(2, "usage: HOST=127.0.0.1 PORT=8000 counter STATE_DIRECTORY");
    if (chdir(argv[1]))
        err(1, "%s", argv[1]);
    signal(SIGPIPE, SIG_IGN);
    long count = load();
    int server = listen_on(getenv("HOST"), getenv("PORT"));
    for (;;) {
        char request[8192] = "", body[32];
        int client = accept(server, NULL, NULL);
        if (client < 0)
            continue;
        setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 1}, sizeof(struct timeval));
        if (read(client, request, sizeof request - 1) > 0) {
            if (strncmp(request, "POST ", 5) == 0)
                save(++count);
            int length = snprintf(body, sizeof body, "%ld\n", count);
            dprintf(client, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", length, body);
        }
        close(client);
    }
}
