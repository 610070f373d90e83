"""One MPI program, built with each MPI's own compiler."""

import shutil
import subprocess

from support.tools import ENVIRONMENTS, skip

SOURCE = r"""
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char** argv) {
  int rank, size, here, sum;
  MPI_Comm host;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_size(host, &here);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("rank %d of %d, %d here, sum %d\n", rank, size, here, sum);
  fflush(stdout);
  if (argc > 1 && rank == size - 1) {
    if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, atoi(argv[2]));
    if (!strcmp(argv[1], "crash")) raise(SIGSEGV);
    if (!strcmp(argv[1], "exit")) exit(atoi(argv[2]));
    while (!strcmp(argv[1], "spin")) {}
  }
  MPI_Barrier(MPI_COMM_WORLD);
#ifdef MPICH
  /* Over TCP, under any launcher, its MPI_Finalize can hang unless every rank has left its last call. */
  if (system("tpurun-ctl barrier") != 0) return 1;
#endif
  MPI_Finalize();
}
"""


def require_open_mpi_4():
    """Debian 13 has version 5 in its place, and builds mpi4py with that."""
    if "Open MPI v4" not in subprocess.getoutput("ompi_info --version"):
        skip("needs Open MPI 4")


def build(bed, mpi):
    """Returns the program's path. `mpi` is mpich, openmpi, which is version 4, or openmpi5."""
    source, program = bed.write("sum.c", SOURCE), bed.work / f"sum-{mpi}"
    prefix = ENVIRONMENTS / mpi
    if mpi == "openmpi":
        require_open_mpi_4()
    own = ["gcc", f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    if not ((prefix / "lib/libmpi.so").exists() if mpi == "openmpi5" else shutil.which(f"mpicc.{mpi}")):
        skip(f"needs {mpi}")
    command = [*own, source, "-lmpi"] if mpi == "openmpi5" else [f"mpicc.{mpi}", source]
    subprocess.run([*command, "-o", program], check=True)
    return str(program)
