package volume

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"tensorfs/fusefs/mounttable"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(t *testing.T, script string) {
	t.Helper()
	if output, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
}

func unmountLater(t *testing.T, dir string) {
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
}

// newDisk mounts a new file system, and makes it the working directory.
func newDisk(t *testing.T, mkfs string) string {
	dir := t.TempDir()
	t.Chdir(dir)
	script := "truncate -s 300M image; " + mkfs + " image; mkdir disk; mount -o loop image disk"
	if output, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Skipf("no disk can be made: %s", output)
	}
	dir += "/disk"
	unmountLater(t, dir)
	t.Chdir(dir)
	return dir
}

func TestPartsOfAFileSystemCountAsOne(t *testing.T) {
	disk := newDisk(t, "mkfs.btrfs -q")
	shell(t, "btrfs subvolume create sub; mkdir folder ../bound ../seen; mount --bind sub ../bound; ln -s disk/sub ../link")
	unmountLater(t, disk+"/../bound")
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	must(t, err)
	must(t, unix.Mount("tensorfs-folder@/store", "folder", mounttable.Type, 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device)))
	unmountLater(t, disk+"/folder")
	must(t, unix.Close(device))
	must(t, unix.Mount("folder", "../seen", "", unix.MS_BIND, ""))
	unmountLater(t, disk+"/../seen")
	for path, same := range map[string]bool{
		"sub": true, "sub/not/yet": true, "../bound": true, "../link/new": true, "folder": true, "folder/file": true, "../seen": true,
		"..": false, "../not/yet": false,
	} {
		if SameFileSystem(disk, path) != same || (Worse(path, disk) == "") != same {
			t.Errorf("%s: same is %v, and worse is %q", path, !same, Worse(path, disk))
		}
	}
}

func encrypt(t *testing.T, path string, secret byte) {
	must(t, os.Mkdir(path, 0o700))
	dir, err := os.Open(path)
	must(t, err)
	defer dir.Close()
	var key struct {
		unix.FscryptAddKeyArg
		raw [64]byte
	}
	key.Key_spec.Type, key.Raw_size, key.raw[0] = unix.FSCRYPT_KEY_SPEC_TYPE_IDENTIFIER, 64, secret
	if err := ioctl(dir, unix.FS_IOC_ADD_ENCRYPTION_KEY, unsafe.Pointer(&key)); err != nil {
		t.Skip("the kernel does not encrypt: ", err)
	}
	policy := unix.FscryptPolicyV2{Version: 2, Contents_encryption_mode: unix.FSCRYPT_MODE_AES_256_XTS, Filenames_encryption_mode: unix.FSCRYPT_MODE_AES_256_CTS}
	copy(policy.Master_key_identifier[:], key.Key_spec.U[:])
	must(t, ioctl(dir, unix.FS_IOC_SET_ENCRYPTION_POLICY, unsafe.Pointer(&policy)))
}

func TestAStoreIsEncryptedAsItsFolder(t *testing.T) {
	disk := newDisk(t, "mkfs.ext4 -q -b 4096 -O encrypt")
	encrypt(t, "vault", 1)
	encrypt(t, "twin", 1)
	encrypt(t, "other", 2)
	shell(t, "mkdir vault/models plain")
	const bare = "is not encrypted as the folder is"
	for store, want := range map[string]string{"vault/new": "", "twin": "", "other/new": bare, "plain": bare} {
		if got := Worse(store, "vault/models"); got != want {
			t.Errorf("%s: %q", store, got)
		}
	}
	if got := Worse("vault", "plain"); got != "" {
		t.Errorf("a better place %s", got)
	}
	wantBeside(t, disk+"/vault/models", disk+"/vault/tensorfs-store")
	wantBeside(t, disk+"/vault", "")
}

func wantBeside(t *testing.T, folder, want string) {
	t.Helper()
	if got, found := StoreBeside(folder); got != want || found != (want != "") {
		t.Errorf("beside %s: got %q, want %q", folder, got, want)
	}
}

func TestNeighboursShareAStore(t *testing.T) {
	disk := newDisk(t, "mkfs.ext4 -q")
	shell(t, "mkdir -p a/one a/deep/two b/three b/tensorfs-store")
	wantBeside(t, disk, "")
	wantBeside(t, disk+"/a/one", disk+"/tensorfs-store")
	wantBeside(t, disk+"/a/deep/two", disk+"/tensorfs-store")
	wantBeside(t, disk+"/b/three", disk+"/b/tensorfs-store")
	shell(t, "chmod 1777 .; mkdir tensorfs-store; chown 1234 tensorfs-store")
	wantBeside(t, disk+"/a/deep/two", disk+"/a/tensorfs-store")
	wantBeside(t, disk+"/a", disk+"/tensorfs-store-0")
}

func TestSharedBytes(t *testing.T) {
	newDisk(t, "mkfs.xfs -q -m reflink=1")
	file, err := os.Create("file")
	must(t, err)
	defer file.Close()
	const extents = 300 // more than one request returns
	for i := range int64(extents) {
		_, err := file.WriteAt(bytes.Repeat([]byte{1}, 4096), i<<17)
		must(t, err)
	}
	want := func(bytes int64) {
		t.Helper()
		if got := SharedBytes(file); got != bytes {
			t.Errorf("got %d, want %d", got, bytes)
		}
	}
	want(0)
	shell(t, "cp --reflink=always file copy")
	want(extents * 4096)
	shell(t, "truncate -s 1M copy")
	want(8 * 4096)
}
