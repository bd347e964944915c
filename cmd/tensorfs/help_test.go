package main

import (
	"strings"
	"testing"
)

func TestEveryCommandHasATaskAndAnExampleThatParses(t *testing.T) {
	root := (&app{}).root()
	listed := map[string]bool{}
	for _, task := range tasks {
		for _, example := range task.examples {
			line, _, _ := strings.Cut(example, " > ")
			command, args, err := root.Find(strings.Fields(line))
			if err == nil {
				err = command.ParseFlags(args)
			}
			if err == nil {
				err = command.ValidateArgs(command.Flags().Args())
			}
			if err != nil {
				t.Errorf("tensorfs %s: %v", example, err)
			}
			listed[strings.Fields(example)[0]] = true
		}
	}
	for _, command := range root.Commands() {
		if !command.Hidden && !listed[command.Name()] {
			t.Errorf("%s is missing from --help: give it an example in help.go", command.Name())
		}
	}
}
