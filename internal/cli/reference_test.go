package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"muster/internal/config"
	"muster/internal/testkit/manual"
)

func TestReferenceHasEveryCommand(t *testing.T) {
	t.Setenv("MUSTER_DIR", "") // these two would show as defaults
	t.Setenv("MUSTER_CONFIG", "")
	app := newApp(nil, io.Discard, io.Discard)
	root := newRootCommand(app)
	settings := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Register(settings)
	find := func(name string) *cobra.Command {
		command, _, err := root.Find([]string{name})
		if err != nil {
			t.Fatal(err)
		}
		return command
	}
	// These commands' descriptions on the page say where their other flags are.
	elsewhere := map[string][]*pflag.FlagSet{
		"muster serve": {settings},
		"muster up":    {find("measure").Flags(), find("size").Flags(), find("serve").Flags()},
	}

	var index, sections strings.Builder
	var describe func(*cobra.Command)
	describe = func(c *cobra.Command) {
		name := c.CommandPath()
		fmt.Fprintf(&sections, "\n## %s\n\n```\n%s\n```\n\n", name, strings.TrimSuffix(c.UseLine(), " [flags]"))
		sections.WriteString(description(c))
		if name == "muster serve" {
			sections.WriteString("\nIts flags are [the settings](settings.md#every-setting).\n")
		}
		if c.Example != "" {
			fmt.Fprintf(&sections, "\n```sh%s\n```\n", strings.ReplaceAll("\n"+c.Example, "\n  ", "\n"))
		}
		sections.WriteString(flagTable(c.Flags(), elsewhere[name], root.PersistentFlags()))
		for _, sub := range c.Commands() {
			describe(sub)
		}
	}
	for _, group := range commandGroups(app) {
		index.WriteString(manual.Header(strings.TrimSuffix(group.title, ":"), "What it does"))
		for _, listed := range group.commands {
			c := find(listed.Name())
			index.WriteString(manual.Row(fmt.Sprintf("[`%s`](#muster-%[1]s)", c.Name()), manual.Escape(c.Short)))
			describe(c)
		}
		index.WriteString("\n")
	}
	manual.Check(t, "commands.md", "commands", index.String()+"## Flags of every command\n"+flagTable(root.PersistentFlags(), nil, new(pflag.FlagSet))+sections.String())
}

// description is a command's help as Markdown, in which an indented list keeps its columns.
func description(c *cobra.Command) string {
	paragraphs := strings.Split(strings.TrimSpace(cmp.Or(c.Long, c.Short+".")), "\n\n")
	for i, paragraph := range paragraphs {
		if strings.Contains("\n"+paragraph, "\n ") {
			paragraphs[i] = "```\n" + paragraph + "\n```"
		} else {
			paragraphs[i] = manual.Escape(paragraph)
		}
	}
	return strings.Join(paragraphs, "\n\n") + "\n"
}

// flagTable lists the flags of set that are not inherited, nor in any of the others.
func flagTable(set *pflag.FlagSet, others []*pflag.FlagSet, inherited *pflag.FlagSet) string {
	var rows string
	set.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || inherited.Lookup(flag.Name) == flag || slices.ContainsFunc(others, func(other *pflag.FlagSet) bool { return other.Lookup(flag.Name) != nil }) {
			return
		}
		value, usage := pflag.UnquoteUsage(flag)
		usage, fallback, named := strings.Cut(usage, " (default: ")
		if fallback = strings.TrimSuffix(fallback, ")"); !named && !slices.Contains([]string{"0", "false", "[]"}, flag.DefValue) {
			fallback = flag.DefValue
		}
		name := strings.TrimSpace("--" + flag.Name + " " + strings.ToUpper(value))
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		rows += manual.Row("`"+name+"`", manual.Escape(fallback), manual.Escape(usage))
	})
	if rows == "" {
		return ""
	}
	return "\n" + manual.Header("Flag", "Default", "Meaning") + rows
}
