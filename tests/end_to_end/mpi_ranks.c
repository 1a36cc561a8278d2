/* Each rank says which it is, the sum of all ranks' numbers, and where it runs.
   With "hold" it then waits to be ended, and with "abort" or "quit" rank 1 leaves the others. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, sum;
    const char *then = argc > 1 ? argv[1] : "";
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d of %d sum %d index %s with %s pid %d\n", rank, size, sum,
           getenv("MUSTER_INDEX"), getenv("EXPORTED"), getpid());
    fflush(stdout);
    if (rank == 1 && !strcmp(then, "abort")) MPI_Abort(MPI_COMM_WORLD, 5);
    if (rank == 1 && !strcmp(then, "quit")) return 0;
    if (*then) pause();
    return MPI_Finalize();
}
