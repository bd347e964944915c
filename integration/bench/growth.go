//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/dustin/go-humanize"
)

// simulatedBucket is a running store/internal/testutil/remotetest/serve.
type simulatedBucket struct {
	url string
	// takeCounts returns what has been served since its last call.
	takeCounts func() served
	stop       func()
}

type served struct{ Requests, Listed float64 }

func startSimulatedBucket(program string, packs int) simulatedBucket {
	server := exec.Command(program, fmt.Sprint(packs))
	server.Stderr = os.Stderr
	input, answers := must(server.StdinPipe()), json.NewDecoder(must(server.StdoutPipe()))
	check(server.Start())
	var endpoint string
	check(answers.Decode(&endpoint))
	return simulatedBucket{
		url: "s3://simulated?anonymous=true&region=local&endpoint=" + endpoint,
		takeCounts: func() (s served) {
			must(fmt.Fprintln(input))
			check(answers.Decode(&s))
			return s
		},
		stop: func() {
			_ = input.Close()
			_ = server.Wait() // the measurement is over
		},
	}
}

func measureGrowth(b *bench) []*table {
	program := filepath.Join(b.newDir(), "serve")
	run(b.build(program, "tensorfs/store/internal/testutil/remotetest/serve"))
	t := newTable("")
	for _, packs := range []int{10_000, 100_000} {
		bucket := startSimulatedBucket(program, packs)
		defer bucket.stop()
		b.measureNewMachine(t, humanize.Comma(int64(packs))+" packs", bucket)
	}
	return []*table{t}
}

// measureNewMachine lists a remote, pushes a small model, and pulls that after removing it.
func (b *bench) measureNewMachine(t *table, column string, bucket simulatedBucket) {
	store, model := b.newDir(), b.newDir()
	writeSmallModel(model)
	name := filepath.Base(model)
	run(b.onStore(store, "add", model, name))
	measure := func(row string, args ...string) cost {
		command := b.onStore(store, args...)
		// None of the user's AWS settings may lead a request elsewhere.
		command.Env = []string{"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "AWS_EC2_METADATA_DISABLED=true"}
		bucket.takeCounts()
		c, s := run(command), bucket.takeCounts()
		t.add(row+": requests", column, s.Requests)
		t.add(row+": objects listed", column, s.Listed)
		t.add(row+": CPU s", column, c.cpuSeconds)
		return c
	}
	first := measure("first contact", "ls", "--remote", bucket.url)
	t.add("first contact: peak RSS, MiB", column, first.peakMiB)
	t.add("remote index on disk, MB", column, sizeOf(filepath.Join(store, "remotes"))/megabyte)
	measure("later push", "push", bucket.url)
	run(b.onStore(store, "rm", name))
	run(b.onStore(store, "gc"))
	measure("later pull", "pull", bucket.url, name)
}
