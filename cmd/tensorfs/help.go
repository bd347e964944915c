package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// task is a group of commands in the help. Each example starts with its command.
type task struct {
	title    string
	examples []string
}

var tasks = []task{
	{"Shrink a folder in place", []string{
		"adopt ~/.cache/huggingface",
		"status",
		"restore runs/checkpoint-50",
		"release ~/.cache/huggingface",
	}},
	{"Keep models by name", []string{
		"add --each run1/checkpoint-*",
		"tag run1/checkpoint-500 best",
		"mv run1/ archive/run1/",
		"rm run1/ --keep-last 3",
	}},
	{"Use them", []string{
		"mount ~/mnt --daemon",
		"unmount ~/mnt",
		"service install",
		"export llama ./out --as safetensors",
		"warm llama",
	}},
	{"See what you have", []string{
		"ls --sort size",
		"log llama",
		"du run1/",
		"related llama",
		"inspect llama",
		"diff llama llama-tuned",
	}},
	{"Keep a second copy", []string{
		"backup file:///nas/laptop --max-local 200GiB",
		"pin llama",
		"recover file:///nas/laptop",
	}},
	{"Share them", []string{
		"serve --listen 127.0.0.1:8700",
		"push s3://bucket/models",
		"pull s3://bucket/models llama",
	}},
	{"Look after the store", []string{
		"gc --dry-run",
		"verify --repair",
		"reindex",
		"upgrade",
	}},
	{"Keep what compilers make", []string{
		"neuron import ./neuron-compile-cache",
		"workload import shapes.log",
	}},
	{"Set up your shell", []string{
		"completion bash > ~/.local/share/bash-completion/completions/tensorfs",
		"help add",
	}},
}

// commandOf returns the command that an example shows, or nil if this system lacks it.
func commandOf(root *cobra.Command, example string) *cobra.Command {
	name, _, _ := strings.Cut(example, " ")
	i := slices.IndexFunc(root.Commands(), func(c *cobra.Command) bool { return c.Name() == name })
	if i < 0 {
		return nil
	}
	return root.Commands()[i]
}

// explain gives each command its example, and root a help that is grouped by task.
func explain(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	var list strings.Builder
	for _, task := range tasks {
		fmt.Fprintf(&list, "\n%s:\n", task.title)
		for _, example := range task.examples {
			if command := commandOf(root, example); command != nil {
				command.Example = cmp.Or(command.Example, "  tensorfs "+example)
				fmt.Fprintf(&list, "  %-11s %s\n  %-11s   tensorfs %s\n", command.Name(), command.Short, "", example)
			}
		}
	}
	usual := root.UsageFunc()
	root.SetUsageFunc(func(command *cobra.Command) error {
		if command != root {
			return usual(command)
		}
		_, err := fmt.Fprintf(root.OutOrStderr(), "Usage:\n  tensorfs COMMAND [flags]\n%s\nFlags:\n%s\nSee `tensorfs COMMAND --help` for a command's arguments and flags.\n",
			list.String(), root.LocalFlags().FlagUsages())
		return err
	})
}
