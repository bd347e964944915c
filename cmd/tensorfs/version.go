package main

import (
	"cmp"
	"runtime/debug"
)

// `make dist` sets these. Other builds have what Go notes of the clone, if anything.
var version, commit string

func describeBuild() string {
	notedVersion, notedCommit := "", ""
	if info, ok := debug.ReadBuildInfo(); ok {
		notedVersion = info.Main.Version
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				notedCommit = setting.Value
			}
		}
	}
	return cmp.Or(version, notedVersion, "(devel)") + ", commit " + cmp.Or(commit, notedCommit, "unknown")
}
