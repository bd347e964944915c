package main

import (
	"context"
	"log/slog"
	"os"
	"slices"
)

// notices is the default logger's handler in a command: it prints what the
// library has to say as the command's own messages are printed.
type notices struct{ attrs []slog.Attr }

func (notices) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (n notices) Handle(_ context.Context, record slog.Record) error {
	record = record.Clone()
	record.AddAttrs(n.attrs...)
	line := record.Message
	for attr := range record.Attrs {
		line += " " + attr.String()
	}
	warn(line)
	return nil
}

func (n notices) WithAttrs(attrs []slog.Attr) slog.Handler {
	return notices{slices.Concat(n.attrs, attrs)}
}

func (n notices) WithGroup(string) slog.Handler { return n }

// startLog is for a process that keeps running: its lines, and from now on the
// library's, have a time and a level.
func startLog(attrs ...any) *slog.Logger {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil)).With(attrs...)
	slog.SetDefault(log)
	return log
}
