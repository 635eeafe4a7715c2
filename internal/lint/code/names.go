package code

import (
	"go/types"
	"regexp"

	"github.com/lockgen/lockgen/internal/parse/model"
)

// The runtime's path, and the full names of the functions that the checks know.
const (
	RuntimePath  = model.RuntimePath
	LockScope    = RuntimePath + ".Scope"
	LockDetach   = RuntimePath + ".Detach"
	LockKey      = RuntimePath + ".Key"
	LockDo       = "(*" + RuntimePath + ".Locker).Do"
	LockLead     = "(*" + RuntimePath + ".Locker).Lead"
	LockAcquire  = "(*" + RuntimePath + ".Locker).Acquire"
	ContextValue = "(context.Context).Value"
	OnceDo       = "(*sync.Once).Do"
)

var incidental = regexp.MustCompile(`^(\(\*?)?(bytes|cmp|context|errors|maps|math|regexp|slices|strconv|strings|time|unicode(/utf8)?|` + regexp.QuoteMeta(RuntimePath) + `)\.[\w\[\], ]+(\)\.\w+)?$` +
	`|^fmt\.(Sprint|Errorf|Print)|^sync\.Once|^\(\*sync\.(WaitGroup|Mutex|RWMutex|Once)\)|^\(error\)` +
	`|\b(s?log|logr|logrus|zap|zerolog|opentelemetry|prometheus|uuid|errgroup)\b|Logger\)`)

// IsIncidental reports whether fn is one that needs no lock: plain computation,
// logs, traces, and the bookkeeping of goroutines.
func IsIncidental(fn *types.Func) bool {
	return incidental.MatchString(fn.FullName())
}
