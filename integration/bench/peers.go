//go:build linux

package main

import (
	"os"
	"os/exec"
	"path/filepath"
)

// A keeper is a program that stores models in a repository, which starts as an empty directory.
type keeper struct {
	name string
	// program is set for a tensorfs.
	program string
	create  func(repository string) *exec.Cmd // may be nil
	add     func(repository, model, name string) *exec.Cmd
	// serve mounts at least the model added last, which then lies at path.
	serve func(repository, name, dir string) *exec.Cmd
	path  func(name string) string
}

// fill returns a new repository that holds models under the names of their directories.
func (b *bench) fill(k keeper, models ...string) (repository string) {
	repository = b.newDir()
	if k.create != nil {
		run(k.create(repository))
	}
	for _, model := range models {
		run(k.add(repository, model, filepath.Base(model)))
	}
	return repository
}

func within(dir string, command *exec.Cmd) *exec.Cmd {
	command.Dir = dir
	return command
}

func (b *bench) ours() keeper { return b.tensorfsAt("tensorfs", b.tensorfs) }

func (b *bench) tensorfsAt(name, program string) keeper {
	return keeper{
		name: name, program: program,
		add: func(store, model, name string) *exec.Cmd {
			return b.command(program, "--store", store, "add", model, name)
		},
		serve: func(store, _, dir string) *exec.Cmd { return b.command(program, "--store", store, "mount", dir) },
		path:  func(name string) string { return "models/" + name },
	}
}

func (b *bench) plainFiles() keeper {
	return keeper{
		name: "plain files",
		add: func(dir, model, name string) *exec.Cmd {
			return b.command("sh", "-c", `cp -r --reflink=never "$0" "$1" && sync "$1"/*`, model, filepath.Join(dir, name))
		},
	}
}

func (b *bench) resticOn(repository string, args ...string) *exec.Cmd {
	command := b.command("restic", append([]string{"--repo", repository, "--cache-dir", repository + ".cache", "--quiet"}, args...)...)
	command.Env = append(os.Environ(), "RESTIC_PASSWORD=bench")
	return command
}

func (b *bench) restic() keeper {
	return keeper{
		name:   "restic",
		create: func(repository string) *exec.Cmd { return b.resticOn(repository, "init") },
		add: func(repository, model, _ string) *exec.Cmd {
			return within(model, b.resticOn(repository, "backup", "--force", "."))
		},
		serve: func(repository, _, dir string) *exec.Cmd { return b.resticOn(repository, "mount", "--no-lock", dir) },
		path:  func(string) string { return "snapshots/latest" },
	}
}

func (b *bench) borg() keeper { return b.borgWith("borg", "lz4") }

func (b *bench) borgWith(name, compression string) keeper {
	borg := func(repository string, args ...string) *exec.Cmd {
		command := b.command("borg", args...)
		command.Env = append(os.Environ(), "BORG_REPO="+repository, "BORG_BASE_DIR="+repository+".cache")
		return command
	}
	return keeper{
		name:   name,
		create: func(repository string) *exec.Cmd { return borg(repository, "init", "--encryption", "none") },
		add: func(repository, model, name string) *exec.Cmd {
			return within(model, borg(repository, "create", "--compression", compression, "::"+name, "."))
		},
		serve: func(repository, name, dir string) *exec.Cmd {
			return borg(repository, "mount", "--foreground", "::"+name, dir)
		},
		path: func(string) string { return "." },
	}
}

func (b *bench) casync() keeper {
	return keeper{
		name: "casync",
		add: func(repository, model, name string) *exec.Cmd {
			return within(repository, b.command("casync", "make", "--with=unix", name+".caidx", model))
		},
		serve: func(repository, name, dir string) *exec.Cmd {
			return within(repository, b.command("casync", "mount", name+".caidx", dir))
		},
		path: func(string) string { return "." },
	}
}
