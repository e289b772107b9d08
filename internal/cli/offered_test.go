package cli

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	// A command is offered in backquotes, as code on a page, after "as in:", or as a line of a help's examples.
	offeredText = regexp.MustCompile("(?m)(run |behind )?`(muster [a-z][^`\n]*)`|()<code>(muster [^<]+)</code>|(as in: |^  )(muster (?:'[^'\n]*'|[^\n;#|>])+)")
	// computed is a part that is filled in when the message is made, and placeholder one that the operator fills in.
	computed      = regexp.MustCompile(`%(\[\d\])?[\d.]*[a-z]|\{\{.*?\}\}`)
	placeholder   = regexp.MustCompile(`^([A-Z_]+|.*%s.*)$`)
	flagsAppended = regexp.MustCompile(`([^ ])%s$`)
	shellWord     = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)
)

// needSubject lists the commands that do nothing unless the file, or one of these flags, gives them their subject.
var needSubject = map[string][]string{
	"muster serve": {"--", "--replica", "--dns", "--deployment"}, "muster up": {"--", "--replica", "--config"},
	"muster measure": {"--", "--url", "--replica"}, "muster size": {"--peak", "--history", "--demand", "--peak-concurrent", "--peak-sessions", "--trace"},
}

// parseOffered puts a command line through the real one, up to where the command's own code begins.
// toRun says that the message tells the operator to run it, and does not just name it.
func parseOffered(line string, toRun bool) error {
	words := shellWord.FindAllString(computed.ReplaceAllString(line, "%s"), -1)[1:]
	var err error
	for _, value := range []string{"2", "2s", "2/s", "ttft=2s", "http://127.0.0.1:1"} {
		args := slices.Clone(words)
		for i, word := range args {
			if args[i] = strings.Trim(word, `'"`); placeholder.MatchString(word) {
				args[i] = value
			}
		}
		cmd, rest, findErr := newRootCommand(newApp(nil, io.Discard, io.Discard)).Find(args)
		if findErr != nil {
			return findErr
		}
		if err = cmd.ParseFlags(rest); err == nil {
			err = errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags())
		}
		subjects := needSubject[cmd.CommandPath()]
		switch hasSubject := slices.ContainsFunc(subjects, func(flag string) bool { return slices.Contains(rest, flag) }); {
		case err != nil:
		case !cmd.Runnable() && len(rest) > 0:
			return fmt.Errorf("%s has no subcommand %s", cmd.CommandPath(), rest[0])
		case subjects != nil && !hasSubject && (toRun || len(rest) > 0):
			return fmt.Errorf("it needs one of %v", subjects)
		default:
			return nil
		}
	}
	return err
}

// spelled is the text of a string expression, with %s for what is not a literal.
func spelled(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.BinaryExpr:
		return spelled(e.X) + spelled(e.Y)
	case *ast.BasicLit:
		text, _ := strconv.Unquote(e.Value)
		return text
	}
	return "%s"
}

// textsIn returns the strings of a Go file, or the whole of any other.
func textsIn(t *testing.T, path string) (texts []string) {
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if filepath.Ext(path) != ".go" {
		return []string{string(content)}
	}
	file, err := parser.ParseFile(token.NewFileSet(), path, content, 0)
	if err != nil {
		t.Fatal(err)
	}
	ast.Inspect(file, func(node ast.Node) bool {
		literal, _ := node.(*ast.BasicLit)
		sum, _ := node.(*ast.BinaryExpr)
		if literal == nil && (sum == nil || sum.Op != token.ADD) {
			return true
		}
		text := spelled(node.(ast.Expr))
		if strings.Contains(path, "/pages/") && strings.HasPrefix(text, "muster ") { // A step's mend is a bare command.
			text = "run `" + flagsAppended.ReplaceAllString(text, "$1") + "`"
		}
		texts = append(texts, text)
		return !strings.Contains(text, "muster ")
	})
	return texts
}

func TestEveryCommandThatIsOfferedParses(t *testing.T) {
	for _, wrong := range []string{"muster serve --drain-timeout 4s", "muster scale", "muster scales 4", "muster logs r1 --tail", "muster token make x", "muster drain r1 --timeout soon"} {
		if parseOffered(wrong, false) == nil {
			t.Errorf("%q is taken for a command that works", wrong)
		}
	}
	offered := 0
	for _, root := range []string{"..", "../../deploy"} {
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.HasSuffix(path, "_test.go") || strings.Contains(path, "/test") {
				return err
			}
			for _, found := range offeredText.FindAllStringSubmatch(strings.Join(textsIn(t, path), "\n"), -1) {
				if offered++; found[1] == "behind " { // It names a program that already runs.
					continue
				}
				line := found[2] + found[4] + found[6]
				if err := parseOffered(line, found[1]+found[5] != ""); err != nil {
					t.Errorf("%s offers `%s`, which would not work when pasted: %v", path, line, err)
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if offered < 100 {
		t.Errorf("only %d commands were found", offered)
	}
}
