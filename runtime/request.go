package lock

import (
	"context"
	"reflect"
	"sync"
)

// The runtime imports no web framework. It recognizes them by these names and by their methods.
const (
	// ginContextKey is the key for which a *gin.Context returns itself, since gin 1.8.
	ginContextKey = "_gin-gonic/gin/contextkey"
	// fiber2ContextKey is the key of fiber 2's user context in a *fasthttp.RequestCtx.
	fiber2ContextKey = "__local_user_context__"
	// fiber3PackagePath is the package that declares the unexported type of fiber 3's key.
	fiber3PackagePath = "github.com/gofiber/fiber/v3"
)

// maxContextDepth bounds findRootContext, in case embedded contexts form a cycle.
const maxContextDepth = 1000

// A carrier contains a context, as an *http.Request and a fiber 3 Ctx do.
type carrier interface{ Context() context.Context }

// A userValueVisitor enumerates its keys and values, as a *fasthttp.RequestCtx does.
type userValueVisitor interface {
	VisitUserValuesAll(visit func(key, value any))
}

// requestContext returns the context of the request that ctx belongs to. It returns nil
// unless ctx is a web framework's context or is derived from one.
//
// The types of gin, fiber and fasthttp implement context.Context, but do not expose the
// values of the request's context, where middleware stores its Scope. A call that missed
// the Scope would release its lock before the commit.
//
// Every call outside a Scope runs this function, so it must not allocate for other contexts.
func requestContext(ctx context.Context) context.Context {
	if c, ok := ctx.(carrier); ok {
		return c.Context()
	}
	if request := findGinRequest(ctx); request != nil {
		return request.Context()
	}
	if userContext, ok := ctx.Value(fiber2ContextKey).(context.Context); ok {
		return userContext
	}
	return findFiber3Context(ctx)
}

// findGinRequest returns the request of the *gin.Context that ctx is derived from, or nil.
func findGinRequest(ctx context.Context) carrier {
	ginContext := reflect.Indirect(reflect.ValueOf(ctx.Value(ginContextKey)))
	if ginContext.Kind() != reflect.Struct {
		return nil
	}
	field := ginContext.FieldByName("Request")
	if field.Kind() != reflect.Pointer || field.IsNil() {
		return nil
	}
	request, _ := reflect.TypeAssert[carrier](field)
	return request
}

// findFiber3Context returns the context that fiber 3 has stored in the *fasthttp.RequestCtx
// that ctx is derived from, or nil.
//
// The key has an unexported type, so the only way to obtain it is to enumerate the keys of
// the RequestCtx.
func findFiber3Context(ctx context.Context) context.Context {
	requestCtx := findFasthttpContext(ctx)
	if requestCtx == nil {
		return nil
	}
	var contextKey any
	requestCtx.VisitUserValuesAll(func(key, value any) {
		_, isContext := value.(context.Context)
		if isContext && key != nil && reflect.TypeOf(key).PkgPath() == fiber3PackagePath {
			contextKey = key
		}
	})
	if contextKey == nil {
		return nil
	}
	// The lookup starts at ctx, so that a context that hides its parent's values hides this one.
	userContext, _ := ctx.Value(contextKey).(context.Context)
	return userContext
}

// findFasthttpContext returns the *fasthttp.RequestCtx that ctx is derived from, directly or
// through a fiber 3 Ctx. It returns nil if there is none.
func findFasthttpContext(ctx context.Context) userValueVisitor {
	root := findRootContext(ctx)
	if root.Kind() != reflect.Pointer || root.IsNil() {
		return nil
	}
	// The parent of context.WithoutCancel is an unexported field, and reflect does not convert
	// a value that was reached through one. NewAt returns the same pointer without that restriction.
	root = reflect.NewAt(root.Type().Elem(), root.UnsafePointer())
	if _, isCarrier := reflect.TypeAssert[carrier](root); isCarrier {
		// Ctx.Context would be simpler, but it stores a default if no context is set, which is
		// a data race between goroutines that share ctx.
		root = callRequestCtx(root)
	}
	if root.Kind() != reflect.Pointer || root.IsNil() {
		return nil
	}
	requestCtx, _ := reflect.TypeAssert[userValueVisitor](root)
	return requestCtx
}

// callRequestCtx returns the result of fiberCtx.RequestCtx(), or the zero Value if fiberCtx
// has no such method.
func callRequestCtx(fiberCtx reflect.Value) reflect.Value {
	// The name must be a constant, or the linker retains every exported method of the program.
	method := fiberCtx.MethodByName("RequestCtx")
	if !method.IsValid() || method.Type().NumIn() != 0 || method.Type().NumOut() != 1 {
		return reflect.Value{}
	}
	return method.Call(nil)[0]
}

// findRootContext follows the parents of ctx and returns the last one. The result is the
// zero Value if a parent is nil.
func findRootContext(ctx context.Context) reflect.Value {
	current := reflect.ValueOf(ctx)
	for range maxContextDepth {
		fields := reflect.Indirect(current)
		if fields.Kind() != reflect.Struct {
			return current
		}
		index := getParentFieldIndex(fields.Type())
		if index == nil {
			return current
		}
		parent, err := fields.FieldByIndexErr(index)
		if err != nil {
			return reflect.Value{}
		}
		if parent.Kind() == reflect.Interface {
			parent = parent.Elem()
		}
		current = parent
	}
	return reflect.Value{}
}

// parentFieldIndexes caches findParentFieldIndex. It maps a reflect.Type to an []int.
var parentFieldIndexes sync.Map

// getParentFieldIndex returns the cached result of findParentFieldIndex for structType.
func getParentFieldIndex(structType reflect.Type) []int {
	if cached, ok := parentFieldIndexes.Load(structType); ok {
		return cached.([]int)
	}
	index := findParentFieldIndex(structType)
	parentFieldIndexes.Store(structType, index)
	return index
}

// findParentFieldIndex returns the index sequence of the field of structType that refers to
// its parent context, or nil.
//
// Outside package context, the field must be embedded. Promoted methods read such a field
// without synchronization, whereas a named field may be guarded by a mutex.
func findParentFieldIndex(structType reflect.Type) []int {
	isStandard := structType.PkgPath() == "context"
	for _, field := range reflect.VisibleFields(structType) {
		isReference := field.Type.Kind() == reflect.Interface || field.Type.Kind() == reflect.Pointer
		isContext := isReference && field.Type.Implements(reflect.TypeFor[context.Context]())
		if isContext && (field.Anonymous || isStandard) {
			return field.Index
		}
	}
	return nil
}
