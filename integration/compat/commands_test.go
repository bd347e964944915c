package compat

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"tensorfs/integration/internal/harness"
)

var (
	commandInHelp = regexp.MustCompile(`(?m)^  (\w+) `)
	flagsInHelp   = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)`)
)

// spellings returns every command under the given one, alone and with each flag that its help lists.
func spellings(s *harness.Store, command ...string) []string {
	help, name := s.Run(append(slices.Clone(command), "--help")...), strings.Join(command, " ")
	found := []string{name}
	_, flags, _ := strings.Cut(help, "\nFlags:")
	for _, match := range flagsInHelp.FindAllStringSubmatch(flags, -1) {
		for _, flag := range match[1:] {
			if flag != "" {
				found = append(found, name+" "+flag)
			}
		}
	}
	_, commands, _ := strings.Cut(help, "\nUsage:")
	commands, _, _ = strings.Cut(commands, "\nFlags:")
	for _, match := range commandInHelp.FindAllStringSubmatch(commands, -1) {
		if match[1] != "tensorfs" { // a line of usage, or an example
			found = append(found, spellings(s, append(slices.Clone(command), match[1])...)...)
		}
	}
	return found
}

func TestCommandsAndFlags(t *testing.T) {
	today := spellings(harness.NewStore(t))
	forEachRelease(t, func(t *testing.T, commit string) {
		released := spellings(harness.NewStore(t).Using(harness.ReleaseBinary(t, commit)))
		if !slices.Contains(released, "neuron rm --failed") {
			t.Fatalf("the help has been misread as %q", released)
		}
		for _, spelling := range released {
			if !slices.Contains(today, spelling) {
				t.Errorf("`tensorfs %s` is gone", spelling)
			}
		}
	})
}
