package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// man is for `make dist`.
func (a *app) man() *cobra.Command {
	return &cobra.Command{
		Use:    "man DIR",
		Short:  "Write a manual page for each command into DIR",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			a.started = true
			toMarkdown(command.Root())
			return doc.GenManTree(command.Root(), &doc.GenManHeader{Source: "tensorfs " + version, Manual: "tensorfs"}, args[0])
		},
	}
}

var markup = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`)

// toMarkdown rewrites the plain text of the help, which the generator takes for Markdown.
func toMarkdown(command *cobra.Command) {
	command.DisableAutoGenTag = true
	var long strings.Builder
	for line := range strings.Lines(command.Long) {
		if strings.HasPrefix(line, "  ") {
			long.WriteString("  " + line) // a block of code
		} else {
			long.WriteString(markup.Replace(line))
		}
	}
	command.Long = long.String()
	for _, child := range command.Commands() {
		toMarkdown(child)
	}
}
