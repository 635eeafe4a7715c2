// Package directive reads the text of //lock: comments. It knows their syntax,
// and nothing of the Go code around them.
package directive

import (
	"fmt"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/lockgen/lockgen/internal/parse/diag"
	"github.com/lockgen/lockgen/internal/spec"
)

// A Directive is one //lock:key line. Offsets count bytes from the start of
// the comment.
type Directive struct {
	Key     Template
	Options spec.Options
	Given   []Option // the valid options after the key, in the order written
}

// An Option is one name=value after the key.
type Option struct {
	Name, Value string
	Offset      int
}

// An Error is a fault at an offset in a comment.
type Error struct {
	Offset  int
	Message string
}

// Option returns the named option, and whether it was given.
func (d *Directive) Option(name string) (Option, bool) {
	for _, o := range d.Given {
		if o.Name == name {
			return o, true
		}
	}
	return Option{}, false
}

// Offset returns where the named option stands, and whether it was given.
func (d *Directive) Offset(name string) (int, bool) {
	o, given := d.Option(name)
	return o.Offset, given
}

// OptionText returns the options after the key, separated by single spaces.
func (d *Directive) OptionText() string {
	words := make([]string, len(d.Given))
	for i, o := range d.Given {
		words[i] = o.Name + "=" + o.Value
	}
	return strings.Join(words, " ")
}

// Limits, which keep the work on a directive and the code made from it small.
const (
	maxDirectiveBytes   = 16 << 10
	maxPlaceholderBytes = 512
)

var optionNames = []string{"wait", "lease", "renew", "reentrant", "mode", "segments", "fence", "minhold", "maxhold", "once", "onbusy", "as", "ctx", "onerror"}

// synonyms maps what other lock libraries call an option to its name here.
var synonyms = map[string]string{
	"ttl": "lease", "expire": "lease", "expiry": "lease", "leasetime": "lease",
	"timeout": "wait", "waittime": "wait", "watchdog": "renew", "type": "mode", "context": "ctx",
}

var (
	firstWord = regexp.MustCompile(`^[\pL\pN_]*`)

	// A word, and with it the value that spaces around an = would part from it.
	optionWord = regexp.MustCompile(`[^\s=]+\s*=\s*[^\s=]+(\s|$)|\S+`)
)

// A parser gathers the errors of one comment.
type parser struct {
	text string
	errs []Error
}

func (p *parser) errorf(offset int, format string, args ...any) {
	p.errs = append(p.errs, Error{Offset: offset, Message: fmt.Sprintf(format, args...)})
}

// Parse reads a comment that [Classify] calls a [Lock], and returns all its
// faults. The directive is nil if its key could not be read, and otherwise
// holds the options that could. Whether their values are in range and agree
// with each other is for [spec.Check] to say.
func Parse(comment string) (*Directive, []Error) {
	p := &parser{text: strings.TrimRightFunc(comment, unicode.IsSpace)}
	if len(p.text) > maxDirectiveBytes {
		p.errorf(0, "directive is longer than %d bytes; shorten it", maxDirectiveBytes)
		return nil, p.errs
	}
	if !utf8.ValidString(p.text) {
		p.errorf(0, "directive is not valid UTF-8; save the file as UTF-8")
		return nil, p.errs
	}
	if at := strings.IndexFunc(p.text, func(r rune) bool { return r != '\t' && invisible(r) }); at >= 0 {
		r, _ := utf8.DecodeRuneInString(p.text[at:])
		p.errorf(at, "invisible character %U in directive; delete it, use a plain space, or in a key write %s",
			r, strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		return nil, p.errs
	}
	start, ok := p.opening()
	if !ok {
		return nil, p.errs
	}
	key, end, ok := p.template(start)
	if !ok {
		return nil, p.errs
	}
	d := &Directive{Key: key, Options: spec.Default()}
	p.options(d, end)
	return d, p.errs
}

func invisible(r rune) bool {
	return !unicode.IsPrint(r) && (unicode.IsSpace(r) || unicode.In(r, unicode.Cc, unicode.Cf))
}

// opening reads key=" and returns the offset after it.
func (p *parser) opening() (int, bool) {
	at := len(Prefix)
	word := firstWord.FindString(p.text[at:])
	rest := p.text[at+len(word):]
	switch {
	case slices.Contains(optionNames, word):
		p.errorf(at, `key must come first; write one line, as in //lock:key="…" %s=…`, word)
	case word != "key":
		p.errorf(at, "unknown directive %q; %s", word,
			diag.Suggest(word, []string{"key", "ignore"}, `write //lock:key="…" or //lock:ignore`))
	case strings.HasPrefix(rest, `="`):
		return at + len(`key="`), true
	case strings.HasPrefix(rest, "=") && strings.IndexAny(rest, "“”‘’„«＂") == 1:
		p.errorf(at+len("key="), `key: curly quotes; write key="…" with straight quotes`)
	default:
		p.errorf(at+len("key"), `key: write key="…", with double quotes and no spaces around the =`)
	}
	return 0, false
}

// options reads the words from offset start, up to a // comment.
func (p *parser) options(d *Directive, start int) {
	for _, span := range optionWord.FindAllStringIndex(p.text[start:], -1) {
		at, word := start+span[0], strings.TrimSpace(p.text[start+span[0]:start+span[1]])
		if strings.HasPrefix(word, "//") {
			return
		}
		name, value, _ := strings.Cut(word, "=")
		_, repeated := d.Offset(name)
		switch {
		case at == start || strings.ContainsAny(word, ",;，"):
			p.errorf(at, "unexpected %q; separate options with spaces alone", word)
		case strings.ContainsAny(word, " \t"):
			p.errorf(at, "spaces around =; write %s", strings.Join(strings.Fields(word), ""))
		case name == "key":
			p.errorf(at, "key: given twice; put each key on a //lock:key line of its own")
		case !slices.Contains(optionNames, name):
			p.unknownOption(at, word, name)
		case repeated:
			p.errorf(at, "%s: given twice; remove one", name)
		default:
			if fault := set(&d.Options, name, value); fault != "" {
				p.errorf(at+min(len(name)+1, len(word)), "%s: %s", name, fault)
				continue
			}
			d.Given = append(d.Given, Option{Name: name, Value: value, Offset: at})
		}
	}
}

func (p *parser) unknownOption(at int, word, name string) {
	if word == name {
		p.errorf(at, "unexpected %q; write options as name=value on this line, and start a comment with //", word)
		return
	}
	meant := name
	if s, ok := synonyms[strings.ToLower(name)]; ok {
		meant = s
	}
	p.errorf(at, "unknown option %q; %s", name, diag.Suggest(meant, optionNames, "use "+strings.Join(optionNames, ", ")))
}

// set stores one option in o, or says what is wrong with its value. Those that
// name Go code are no concern of the runtime's, and are only checked.
func set(o *spec.Options, name, value string) (fault string) {
	if bare := strings.Trim(value, `"'“”`); bare != value && bare != "" {
		return fmt.Sprintf("only the key takes quotes; write %s=%s", name, bare)
	}
	var i int
	switch name {
	case "wait":
		wait := spec.Forever
		if value != "forever" {
			if wait, fault = duration(value, "500ms, 10s or forever"); fault != "" {
				return fault
			}
		}
		o.Wait, o.HasWait = wait, true
	case "lease":
		var lease time.Duration
		if lease, fault = duration(value, "30s or 5m"); fault == "" {
			o.Lease = lease
		}
	case "minhold":
		o.MinHold, fault = duration(value, "30s or 5m")
	case "maxhold":
		o.MaxHold, fault = duration(value, "30s or 5m")
	case "once":
		if o.Once, fault = duration(value, "10m or 24h"); fault == "" && o.Once == 0 {
			return "0 would mark nothing; write how long the work stays done, such as 24h"
		}
	case "segments":
		n, err := strconv.Atoi(value)
		if err != nil {
			return fmt.Sprintf("%q is not a whole number; write one from 1 to %d", value, spec.MaxSegments)
		}
		o.Segments, o.Segmented = n, true
	case "mode":
		i, fault = choice(value, spec.Exclusive.String(), spec.Read.String(), spec.Write.String())
		o.Mode = spec.Mode(i)
	case "renew":
		i, fault = choice(value, "true", "false")
		o.NoRenew = i == 1
	case "reentrant":
		i, fault = choice(value, "true", "false")
		o.NoReentry = i == 1
	case "fence":
		i, fault = choice(value, "false", "true")
		o.Fence = i == 1
	case "onbusy":
		_, fault = choice(value, "skip")
		o.Skip = fault == ""
	case "as":
		if !isName(value) {
			fault = fmt.Sprintf("%q is not a Go name; write the one that callers use, as in as=Deduct", value)
		}
	case "ctx":
		fault = selector(value, "a field of the receiver, as in ctx=l.ctx")
	case "onerror":
		fault = selector(value, "a function or a method, as in onerror=j.fail")
	}
	return fault
}

func isName(text string) bool {
	return token.IsIdentifier(text) && text != "_"
}

func selector(value, wanted string) (fault string) {
	for name := range strings.SplitSeq(value, ".") {
		if !isName(name) {
			return fmt.Sprintf("%q is not a name; write that of %s", value, wanted)
		}
	}
	return ""
}

func duration(value, examples string) (d time.Duration, fault string) {
	d, err := time.ParseDuration(value)
	if err == nil {
		return d, ""
	}
	if _, err := time.ParseDuration(value + "s"); err == nil && value[0] != '-' {
		return 0, fmt.Sprintf("%q has no unit; write %[2]ss or %[2]sms", value, value)
	}
	return 0, fmt.Sprintf("%q is not a duration; write one such as %s", value, examples)
}

// choice returns the index of value among the allowed, or 0 and a fault.
func choice(value string, allowed ...string) (index int, fault string) {
	if i := slices.Index(allowed, value); i >= 0 {
		return i, ""
	}
	return 0, fmt.Sprintf("unknown value %q; %s", value, diag.Suggest(value, allowed, "use "+strings.Join(allowed, " or ")))
}
