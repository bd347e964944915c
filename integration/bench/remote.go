//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
)

// s3Server is what integration/interop/seaweedfs.py reports.
type s3Server struct {
	// URL is a remote for tensorfs, and Path the same place for the program Rclone.
	URL, Path, Rclone string
	Environment       []string
}

func startS3(dir string) (server s3Server, stop func()) {
	// Not b.command: a kill would leave the server behind. It ends with its input.
	script := exec.Command("python", filepath.Join("integration", "interop", "seaweedfs.py"), dir)
	script.Stderr = os.Stderr
	input, output := must(script.StdinPipe()), must(script.StdoutPipe())
	check(script.Start())
	check(json.NewDecoder(output).Decode(&server))
	return server, func() {
		_ = input.Close()
		_ = script.Wait() // the measurement is over
	}
}

func measureRemote(b *bench) []*table {
	const speed, cpu, peak = "stored MB/s", "CPU s/GB", "peak RSS, MiB"
	source, t := b.newDir(), newTable("transfer")
	// Models that share nothing, so that the time to start counts for little.
	for i := range 4 {
		dir := b.newDir()
		for shard := range 32 { // small ones, as a child's peak RSS starts at ours
			const size = 8 * mebibyte
			check(os.WriteFile(filepath.Join(dir, strconv.Itoa(shard)+".safetensors"), appendWeights(safetensorsHeader([]int64{size}), size), 0o644))
		}
		run(b.onStore(source, "add", dir, strconv.Itoa(i)))
		check(os.RemoveAll(dir))
	}
	size := sizeOf(filepath.Join(source, "packs"))
	for range b.runs {
		served, pulled, copied := b.newDir(), b.newDir(), b.newDir()
		func() { // a server for each run, as one does not free what is deleted
			server, stop := startS3(served)
			defer stop()
			reach := func(command *exec.Cmd) cost {
				command.Env = append(os.Environ(), server.Environment...)
				return run(command)
			}
			// For its first quarter of a minute, the server keeps all but tiny objects waiting.
			reach(b.command(server.Rclone, "copy", b.tensorfs, server.Path+"-first"))
			measure := func(row string, command *exec.Cmd) {
				syscall.Sync() // or earlier writes would slow this one
				c := reach(command)
				t.add(row, speed, size/megabyte/c.seconds)
				t.add(row, cpu, c.cpuSeconds/size*1e9)
				t.add(row, peak, c.peakMiB)
			}
			measure("push", b.onStore(source, "push", server.URL))
			measure("pull", b.onStore(pulled, "pull", server.URL))
			measure("rclone, down", b.command(server.Rclone, "copy", server.Path, copied))
			measure("rclone, up", b.command(server.Rclone, "copy", copied, server.Path+"-copy"))
		}()
		check(errors.Join(os.RemoveAll(served), os.RemoveAll(pulled), os.RemoveAll(copied)))
	}
	return []*table{t}
}
