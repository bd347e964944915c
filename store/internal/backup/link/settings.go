// Package link is what a store knows of its backup, and how it reaches that.
package link

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/disk"
)

// Where a store keeps what it knows of its backup.
const (
	Dir          = "backup"
	SettingsFile = Dir + "/settings"
	// UsedDir has an empty file for each pack that has been read, with the time of its last use.
	UsedDir = Dir + "/used"
)

// ErrNone occurs when a store has no backup.
var ErrNone = errors.New("the store has no backup: `tensorfs backup URL` makes one")

// Settings say where the backup is, and what stays local.
type Settings struct {
	URL string `json:"url"`
	// Variables, as NAME=VALUE, take the place of the process's own when the URL is opened.
	Variables []string `json:"variables,omitempty"`
	// Claim is the last that the store has made. It is zero in a recovered one.
	Claim Claim `json:"claim,omitzero"`
	// MaxLocal is the limit in bytes, or 0.
	MaxLocal int64 `json:"max_local,omitempty"`
	// Pins are the names and the absolute paths that stay local.
	Pins []string `json:"pins,omitempty"`
}

// ReadSettings fails with ErrNone if there are none.
func ReadSettings(d *disk.Disk) (s Settings, err error) {
	text, err := d.ReadFile(SettingsFile)
	if errors.Is(err, fs.ErrNotExist) {
		return s, ErrNone
	} else if err != nil {
		return s, err
	}
	if json.Unmarshal(text, &s) != nil || s.URL == "" {
		return Settings{}, fmt.Errorf("%s is damaged, so %w", d.Path(SettingsFile), ErrNone)
	}
	return s, nil
}

// Write replaces the store's settings. The caller holds the commit lock.
func (s Settings) Write(d *disk.Disk) error {
	const temp = SettingsFile + ".next"
	text, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	if err := pack.MakeDir(d, Dir); err != nil {
		return err
	}
	if err := d.Remove(temp); err != nil {
		return err
	}
	return d.WriteFile(SettingsFile, temp, append(text, '\n'))
}

// IsSamePlace reports whether two settings reach the backup in the same way.
func (s Settings) IsSamePlace(other Settings) bool {
	return s.URL == other.URL && slices.Equal(s.Variables, other.Variables)
}
