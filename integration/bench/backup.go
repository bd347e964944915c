//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"tensorfs/store"
)

// Limits that evict all that can go, and nothing.
const tightLimit, wideLimit = "1MiB", "1TiB"

// A backedUp is a store with a place for its backup.
type backedUp struct {
	*bench
	place s3Server
	// home has the store, and the keys that are kept for it.
	home, store string
}

func (b *bench) newBackedUp(place s3Server) backedUp {
	home := b.newDir()
	return backedUp{b, place, home, filepath.Join(home, "store")}
}

func (b *bench) directoryPlace() s3Server {
	dir := b.newDir()
	return s3Server{URL: "file://" + dir, Path: dir, Environment: []string{"RCLONE_CONFIG=" + os.DevNull}}
}

// under returns a place inside another.
func (s s3Server) under(name string) s3Server {
	location := must(url.Parse(s.URL))
	s.URL, s.Path = location.JoinPath(name).String(), s.Path+"/"+name
	return s
}

func (s backedUp) reaching(command *exec.Cmd) *exec.Cmd {
	command.Env = slices.Concat(os.Environ(), s.place.Environment, []string{"XDG_STATE_HOME=" + s.home})
	return command
}

func (s backedUp) do(args ...string) cost { return run(s.reaching(s.onStore(s.store, args...))) }

// remove tries twice, as the process that tends the backup may write until it finds the store gone.
func (s backedUp) remove() {
	if os.RemoveAll(s.home) != nil {
		time.Sleep(time.Second)
		check(os.RemoveAll(s.home))
	}
}

// subject returns a model of the store, which the account then owns, as it does a backup in a directory.
func (s backedUp) subject(as account, model string) subject {
	owned := []string{"-R", fmt.Sprintf("%d:%[1]d", as), s.home}
	if filepath.IsAbs(s.place.Path) {
		owned = append(owned, s.place.Path)
	}
	run(s.command("chown", owned...))
	k := s.ours()
	k.serve = func(_, _, dir string) *exec.Cmd { return s.reaching(s.onStore(s.store, "mount", dir)) }
	return subject{label: k.name, keeper: k, repository: s.store, model: model, as: as}
}

// evicted is subject, once the store has evicted all and then been given a limit.
func (s backedUp) evicted(as account, model, limit string) subject {
	s.do("backup", "--max-local", tightLimit)
	s.do("backup", "--max-local", limit)
	if filepath.IsAbs(s.place.Path) {
		evict(s.place.Path)
	}
	syscall.Sync()
	return s.subject(as, model)
}

// await returns the seconds until the status of the backup is as wanted.
func (s backedUp) await(isWanted func(store.BackupStatus) bool) (seconds float64) {
	for start := time.Now(); time.Since(start) < 5*time.Minute; time.Sleep(100 * time.Millisecond) {
		if isWanted(s.status()) {
			return time.Since(start).Seconds()
		}
	}
	panic(failure{errors.New("the backup has made no headway")})
}

func (s backedUp) status() store.BackupStatus {
	var status struct{ Backup store.BackupStatus }
	check(json.Unmarshal([]byte(s.do("status", "--json").output), &status))
	return status.Backup
}

// largeModel has 768 MiB, so that a load stays within the memory that touchFreeMemory has prepared.
func (b *bench) largeModel() string {
	dir := b.newDir()
	writeTensors(dir, slices.Repeat([]int64{8 * mebibyte}, 96))
	return dir
}

// startLoading returns a reading for a model, with its loaders.
func (b *bench) startLoading(model string) (r *reading, stop func()) {
	r = &reading{bench: b, sums: map[string]uint32{}}
	r.loaders, stop = b.startLoaders(filepath.Join(model, weightsFile))
	return r, stop
}

// measureBackup moves the same stored bytes as rclone does, to and from each kind of place.
func measureBackup(b *bench) []*table {
	model, t := b.largeModel(), newTable("stored MB/s")
	t.columns = []string{"S3", "S3, 20 ms", "directory", peakColumn}
	r, stop := b.startLoading(model)
	defer stop()
	peaks := map[string]float64{}
	for i := range b.runs {
		log.Printf("run %d of %d", i+1, b.runs)
		served, directory := b.newDir(), b.directoryPlace()
		func() {
			near, stop := startS3(served)
			defer stop()
			far, stop := b.farAway(near)
			defer stop()
			directory.Rclone = near.Rclone
			for i, place := range []s3Server{near, far, directory} {
				r.moveBothWays(place.under(fmt.Sprint(i)), model, func(row string, speed, peak float64) {
					t.add(row, t.columns[i], speed)
					peaks[row] = max(peaks[row], peak)
				})
			}
		}()
		check(errors.Join(os.RemoveAll(served), os.RemoveAll(directory.Path)))
	}
	for _, row := range t.rows {
		t.add(row, peakColumn, peaks[row])
	}
	return []*table{t}
}

func (r *reading) moveBothWays(place s3Server, model string, note func(row string, speed, peak float64)) {
	s, copied := r.newBackedUp(place), r.newDir()
	defer s.remove()
	s.do("add", model, filepath.Base(model))
	size := (sizeOf(filepath.Join(s.store, "packs")) + sizeOf(filepath.Join(s.store, "parity"))) / megabyte
	measure := func(row string, command *exec.Cmd) {
		syscall.Sync() // or earlier writes would slow this one
		run(r.child("touch"))
		c := run(s.reaching(command))
		note(row, size/c.seconds, c.peakMiB)
	}
	rclone := func(from, to string) *exec.Cmd {
		return r.command(place.Rclone, "copy", "--include=/{packs,parity}/*", from, to)
	}
	// For its first quarter of a minute, the server keeps all but tiny objects waiting.
	run(s.reaching(r.command(place.Rclone, "copy", r.tensorfs, place.Path+"/first")))
	r.probeAll(filepath.Join(s.store, "packs"))
	measure("rclone, up", rclone(s.store, place.Path+"/copy"))
	measure("backup", r.onStore(s.store, "backup", place.URL))
	measure("rclone, down", rclone(place.Path+"/backup", copied))
	check(os.RemoveAll(copied))
	for _, as := range []account{root, nobody} {
		var seconds float64
		evicted := s.evicted(as, model, wideLimit)
		c := r.cold(evicted, func(path string, _ *mount) { seconds = r.time(evicted, "read", path) })
		note(as.label("read"), size/seconds, c.peakMiB)
		c = r.cold(s.evicted(as, model, wideLimit), func(path string, _ *mount) { seconds = r.loaders[as].load(path) })
		note(as.label(safetensorsLoad), size/seconds, c.peakMiB)
	}
}

// probeAll brings the files under dir into the page cache.
func (b *bench) probeAll(dir string) {
	eachFile(dir, func(path string, _ int64) { b.probe(root, "read", path) })
}
