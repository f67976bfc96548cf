/* Preloaded into the test bed's processes. Grid Engine, slurmdbd, srun and MPI launchers listen on every interface
 * and have no setting against it, and all of Grid Engine's hosts must use one port. With this library "any address"
 * means this host's loopback address: $TESTBED_ADDRESS, or 127.0.0.1. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct in_addr own_address(void) {
    struct in_addr address = {htonl(INADDR_LOOPBACK)};
    const char *text = getenv("TESTBED_ADDRESS");
    if (text) inet_aton(text, &address);
    return address;
}

/* Gives an IPv4 socket that has no port yet this host's address. */
static void claim(int fd) {
    struct sockaddr_in name = {0};
    socklen_t size = sizeof name;
    int saved = errno;
    if (getsockname(fd, (struct sockaddr *)&name, &size) == 0 && name.sin_family == AF_INET && !name.sin_port) {
        name.sin_addr = own_address();
        syscall(SYS_bind, fd, &name, sizeof name);
    }
    errno = saved;
}

int bind(int fd, const struct sockaddr *name, socklen_t size) {
    if (name && name->sa_family == AF_INET) {
        struct sockaddr_in narrowed = *(const struct sockaddr_in *)name;
        if (narrowed.sin_addr.s_addr == htonl(INADDR_ANY)) narrowed.sin_addr = own_address();
        return syscall(SYS_bind, fd, &narrowed, sizeof narrowed);
    }
    return syscall(SYS_bind, fd, name, size);
}

int listen(int fd, int backlog) {
    claim(fd);
    return syscall(SYS_listen, fd, backlog);
}

/* The qmaster tells its hosts apart by the address that they call from. */
int connect(int fd, const struct sockaddr *name, socklen_t size) {
    if (getenv("TESTBED_ADDRESS")) claim(fd);
    return syscall(SYS_connect, fd, name, size);
}
