"""Device files that stand in for accelerators, in a /dev that only one test host sees."""

CHIPS = [f"accel{i}" for i in range(4)]


def add_devices(bed, host, names=CHIPS):
    bed.as_root(
        host,
        f"""
        mkdir /run/dev; mount -t tmpfs -o mode=755 tmpfs /run/dev; cd /run/dev
        cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/fd /dev/std* .
        mkdir shm vfio; mount --bind /dev/shm shm
        for name in {" ".join(names)}; do mknod -m 666 $name c 1 5; done
        mount --rbind /run/dev /dev
        """,
    )


def add_iommu_groups(bed, host, groups):
    """`groups` maps each group's number to its PCI address and vendor."""
    script = "mount -t tmpfs tmpfs /sys/kernel\n"
    for number, (address, vendor) in groups.items():
        folder = f"/sys/kernel/iommu_groups/{number}/devices/{address}"
        script += f"mkdir -p {folder}; echo {vendor} >{folder}/vendor\n"
    bed.as_root(host, script)
