package volume

// Unfit says why what lies at path may go, or be out of reach, while this
// machine's disks stay. That completes "the store ...". Otherwise it returns "".
func Unfit(path string) string {
	p, _ := placeOf(path) // what cannot be found has no type
	switch p.fsType {
	case "overlay", "fuse.fuse-overlayfs", "aufs":
		return "lies on overlayfs, which a container throws away when it is removed"
	case "nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "gpfs", "beegfs", "wekafs", "panfs", "afs", "9p", "virtiofs",
		"fuse.sshfs", "fuse.glusterfs", "fuse.ceph-fuse", "fuse.juicefs", "fuse.rclone", "fuse.s3fs", "fuse.gcsfuse", "fuse.mfs":
		return "lies on a network file system (" + p.fsType + "), where other machines may write to it unseen"
	}
	return ""
}
