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

// simulatedBucket is a running store/internal/remotetest/serve.
type simulatedBucket struct {
	url string
	// ask sends a line, and returns what has been served since the last.
	ask  func(line string) served
	stop func()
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
		ask: func(line string) (s served) {
			must(fmt.Fprintln(input, line))
			check(answers.Decode(&s))
			return s
		},
		stop: func() {
			_ = input.Close()
			_ = server.Wait() // the measurement is over
		},
	}
}

func measureGrowth(b *bench) result {
	const small, large = 10_000, 100_000
	program := filepath.Join(b.newDir(), "serve")
	run(b.command("go", "build", "-buildvcs=false", "-o", program, "tensorfs/store/internal/remotetest/serve"))
	t := newTable("")
	var targets []target
	for _, packs := range []int{small, large} {
		bucket := startSimulatedBucket(program, packs)
		defer bucket.stop()
		for format := 1; format <= 2; format++ {
			if format == 2 {
				bucket.ask("upgrade")
			}
			column := fmt.Sprintf("%s packs, format %d", humanize.Comma(int64(packs)), format)
			b.measureNewMachine(t, column, bucket)
			if packs == large {
				targets = append(targets, atMost("requests of first contact, "+column, t.at("first contact: requests", column), 200, ""))
			}
		}
	}
	return result{[]*table{t}, targets}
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
		bucket.ask("")
		c, s := run(command), bucket.ask("")
		t.add(row+": requests", column, s.Requests)
		t.add(row+": objects listed", column, s.Listed)
		t.add(row+": s", column, c.seconds)
		t.add(row+": CPU s", column, c.cpuSeconds)
		return c
	}
	first := measure("first contact", "ls", "--remote", bucket.url)
	t.add("first contact: peak RSS, MiB", column, first.peakMiB)
	t.add("mirror on disk, MB", column, sizeOf(filepath.Join(store, "remotes"))/megabyte)
	measure("later push", "push", bucket.url)
	run(b.onStore(store, "rm", name))
	run(b.onStore(store, "gc"))
	measure("later pull", "pull", bucket.url, name)
}
