// Example makes two small checkpoints with tensors in common, adds them to a
// temporary store and mounts it, using the commands that it prints.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/term"

	"tensorfs/integration/internal/harness"
)

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	dir, err := os.MkdirTemp("", "tensorfs-example")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := harness.Build(dir); err != nil {
		return err
	}
	if err := writeCheckpoints(dir); err != nil {
		return err
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	if err := shell(dir, "tensorfs add base", "tensorfs add tuned", "tensorfs du", "tensorfs mount mnt --daemon"); err != nil {
		return err
	}
	err = shell(dir, "ls -l mnt/models/tuned mnt/tvm/tuned", "cmp tuned/model.safetensors mnt/models/tuned/model.safetensors && echo identical")
	if err == nil && term.IsTerminal(int(os.Stdin.Fd())) {
		fmt.Printf("\nLook around in %s, then press Enter to unmount and clean up.\n", filepath.Join(dir, "mnt"))
		go func() {
			_, _ = fmt.Scanln()
			stop <- os.Interrupt
		}()
		<-stop
	}
	unmountErr := shell(dir, "tensorfs unmount mnt")
	return errors.Join(err, unmountErr)
}

// writeCheckpoints saves a model, and a copy of it with half the layers fine-tuned.
func writeCheckpoints(dir string) error {
	base, tuned := map[string][]byte{}, map[string][]byte{}
	for layer := range uint64(8) {
		name, weights := fmt.Sprintf("layers.%d.weight", layer), harness.Weights(layer, 2<<20)
		if base[name], tuned[name] = weights, weights; layer >= 4 {
			tuned[name] = harness.Tuned(layer, weights)
		}
	}
	for name, tensors := range map[string]map[string][]byte{"base": base, "tuned": tuned} {
		if err := os.Mkdir(filepath.Join(dir, name), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name, "model.safetensors"), harness.Safetensors(tensors), 0o644); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name, "config.json"), []byte("{\"num_hidden_layers\": 8}\n"), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func shell(dir string, lines ...string) error {
	for _, line := range lines {
		fmt.Println("\n$", line)
		command := exec.Command("sh", "-c", line)
		command.Dir, command.Stdout, command.Stderr = dir, os.Stdout, os.Stderr
		command.Env = append(os.Environ(), "TENSORFS_STORE="+dir+"/store", "XDG_STATE_HOME="+dir+"/state", "PATH="+filepath.Dir(harness.Binary)+":"+os.Getenv("PATH"))
		if err := command.Run(); err != nil {
			return fmt.Errorf("%s: %w", line, err)
		}
	}
	return nil
}
