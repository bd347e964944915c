//go:build linux

// Bench measures tensorfs beside its peers, and rewrites the figures of
// docs/performance.md. Run it as root, with `make bench`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"tensorfs/fusefs"
)

// A section's tables replace what the manual has between <!-- NAME --> and <!-- end -->.
type section struct {
	name    string
	measure func(*bench) []*table
}

var sections = []section{
	{"size", measureSize},
	{"life", measureLife},
	{"derived", measureDerived},
	{"add", measureAdd},
	{"read", measureRead},
	{"slow", measureSlowDisk},
	{"start", measureStart},
	{"small", measureSmall},
	{"tenfold", measureTenfold},
	{"scale", measureScale},
	{"page", measurePage},
	{"memory", measureMemory},
	{"folder", measureFolder},
	{"files", measureManyFiles},
	{"history", measureHistory},
	{"daemon", measureDaemon},
	{"remote", measureRemote},
	{"backup", measureBackup},
	{"evicted", measureEvicted},
	{"limited", measureLimited},
	{"growth", measureGrowth},
	{"serve", measureServe},
	{"mirror", measureMirror},
}

// children are jobs that need a process of their own, started with [bench.child].
var children = map[string]func(args []string){
	"probe": probe, "limit": serveFromMemory, "tenfold": fillTenfold, "populate": populate, "save": save, "absorb": absorb,
	"touch": touchFreeMemory, "slow": serveSlowly, "delay": delay, "limited": fillLimited,
}

// bench is what every section gets.
type bench struct {
	// ctx ends with Ctrl-C.
	ctx  context.Context
	runs int
	// files is the number of small files in the larger folders of the history section.
	files int
	// docs is the directory of the manual, or empty.
	docs string
	// comparing puts the last release in the place of the peers.
	comparing bool
	// cache outlasts the run, and scratch is emptied after each section.
	cache, scratch string
	// Any user may run these.
	tensorfs, self string
}

// failure ends the run, through the deferred calls that unmount and delete.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	log.SetFlags(log.Ltime)
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			log.Fatal(cause.error)
		default:
			panic(cause)
		}
	}()
	if len(os.Args) > 1 && children[os.Args[1]] != nil {
		children[os.Args[1]](os.Args[2:])
		return
	}
	var available []string
	for _, s := range sections {
		available = append(available, s.name)
	}
	b := &bench{cache: filepath.Join(must(os.UserCacheDir()), "tensorfs", "bench")}
	only := flag.String("only", "", "measure only these `sections` of "+strings.Join(available, ","))
	flag.IntVar(&b.runs, "runs", 5, "how many timings each median is taken from")
	flag.IntVar(&b.files, "files", 100_000, "how many small files the larger folders of the history section have")
	flag.StringVar(&b.docs, "docs", "docs", "the `directory` of the page and chart to rewrite; with none, tables are only printed")
	flag.BoolVar(&b.comparing, "compare", false, "print "+strings.Join(comparedSections, ",")+" beside release "+lastRelease+", without the peers, and rewrite nothing")
	flag.Parse()
	if b.comparing {
		available = comparedSections
	}
	chosen := available
	if *only != "" {
		chosen = strings.Split(*only, ",")
	}
	if flag.NArg() > 0 || b.runs < 1 || b.files < 10*b.runs || slices.ContainsFunc(chosen, func(name string) bool { return !slices.Contains(available, name) }) {
		flag.Usage()
		check(errors.New("wrong usage"))
	}
	b.measure(chosen)
}

func (b *bench) measure(chosen []string) {
	enterMountNamespace()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// Not the default temporary directory, which may be memory.
	work := must(os.MkdirTemp("/var/tmp", "tensorfs-bench"))
	defer os.RemoveAll(work)
	check(os.Chmod(work, 0o755))
	b.ctx, b.scratch = ctx, filepath.Join(work, "scratch")
	b.tensorfs, b.self = filepath.Join(work, "tensorfs"), filepath.Join(work, "bench")
	run(b.build(b.tensorfs, "tensorfs/cmd/tensorfs"))
	if b.comparing {
		b.buildRelease()
	}
	run(b.command("cp", must(os.Executable()), b.self))
	defer openFUSEToAll(filepath.Join(work, "fuse"))()
	for _, s := range sections {
		if slices.Contains(chosen, s.name) {
			log.Print("measuring ", s.name)
			check(os.Mkdir(b.scratch, 0o755))
			start := time.Now()
			b.report(s.name, s.measure(b))
			check(os.RemoveAll(b.scratch))
			log.Printf("%s took %v", s.name, time.Since(start).Round(time.Second))
		}
	}
}

// enterMountNamespace starts the program again where its mounts concern nobody else.
func enterMountNamespace() {
	const entered = "TENSORFS_BENCH_UNSHARED"
	if os.Geteuid() != 0 {
		check(errors.New("the benchmark mounts as root and as an ordinary user: run it as root"))
	}
	if os.Getenv(entered) == "" {
		args := append([]string{"unshare", "--mount", must(os.Executable())}, os.Args[1:]...)
		check(syscall.Exec(must(exec.LookPath(args[0])), args, append(os.Environ(), entered+"=1")))
	}
	// Our copy of somebody's mount would keep it alive, and an adopted folder from being mounted again.
	for _, inherited := range must(fusefs.Mounts()) {
		_ = syscall.Unmount(inherited.Dir, syscall.MNT_DETACH)
	}
}

// openFUSEToAll gives /dev/fuse, in this namespace, the mode that it has on a desktop.
func openFUSEToAll(node string) (undo func()) {
	var device syscall.Stat_t
	check(syscall.Stat("/dev/fuse", &device))
	check(syscall.Mknod(node, syscall.S_IFCHR, int(device.Rdev)))
	check(os.Chmod(node, 0o666))
	if err := syscall.Mount(node, "/dev/fuse", "", syscall.MS_BIND, ""); err != nil {
		check(fmt.Errorf("cannot bind %s over /dev/fuse: %w", node, err))
	}
	return func() { _ = syscall.Unmount("/dev/fuse", syscall.MNT_DETACH) }
}
