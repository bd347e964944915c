package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

const tendCommand = "tend-backup"

// tendBackup is the process that keeps a backup current. It finishes once its input has ended, as it does with its parent.
func (a *app) tendBackup() *cobra.Command {
	return &cobra.Command{
		Use: tendCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			a.started = true
			limitMemory()
			s, err := a.open()
			if err != nil {
				return err
			}
			defer s.Close()
			ctx, stop := untilSignal(command.Context())
			defer stop()
			finish := make(chan struct{})
			go func() {
				_, _ = io.Copy(io.Discard, os.Stdin) // an error is an end too
				close(finish)
			}()
			if err := s.TendBackup(ctx, startLog("store", s.Dir()), finish); err != nil && !errors.Is(err, store.ErrNoBackup) {
				return errReported
			}
			return nil
		},
	}
}

// watchBackup starts a process to keep the backup current whenever none does: while this one runs, and
// when it calls end. That logs to the file that openLog gives, or if that is nil where this one does.
func watchBackup(s *store.Store, openLog func() (*os.File, error)) (end func()) {
	const poll = 2 * time.Second
	var mu sync.Mutex
	var timer *time.Timer
	var running <-chan struct{}
	look := func() {
		select {
		case <-running:
			running = nil
		default:
		}
		if running == nil && s.BackupNeedsTending() {
			running = startTender(s.Dir(), openLog)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(poll, func() {
		mu.Lock()
		defer mu.Unlock()
		look()
		timer.Reset(poll)
	})
	return func() {
		mu.Lock() // for good
		look()
	}
}

// startTender returns a channel that is closed when the process has ended. Status tells of a backup that falls behind.
func startTender(storeDir string, openLog func() (*os.File, error)) <-chan struct{} {
	const niceness = 10 // reads come first
	program, err := os.Executable()
	if err != nil {
		return nil
	}
	command := exec.Command(program, "--store", storeDir, tendCommand)
	// Its own group keeps Ctrl-C from it. In its own session the kernel would give it a full share of the processor.
	command.Dir, command.SysProcAttr = "/", &syscall.SysProcAttr{Setpgid: true}
	if openLog == nil {
		command.Stderr = os.Stderr
	} else if log, err := openLog(); err == nil {
		defer log.Close()
		command.Stderr = log
	}
	if _, err := command.StdinPipe(); err != nil || command.Start() != nil {
		return nil
	}
	_ = syscall.Setpriority(syscall.PRIO_PGRP, command.Process.Pid, niceness) // it may have a lower one already
	ended := make(chan struct{})
	go func() {
		_ = command.Wait() // it has logged why
		close(ended)
	}()
	return ended
}
