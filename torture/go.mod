module github.com/lockgen/lockgen/torture

go 1.27.0

require (
	github.com/anishathalye/porcupine v1.3.1
	github.com/lockgen/lockgen v0.0.0
	github.com/redis/go-redis/v9 v9.24.1
	golang.org/x/sys v0.51.0
)

require (
	github.com/aymanbagabas/go-udiff v0.4.2 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/dave/jennifer v1.7.1 // indirect
	github.com/google/uuid v1.6.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/mod v0.44.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/tools v0.54.0 // indirect
)

replace github.com/lockgen/lockgen => ../

tool github.com/lockgen/lockgen/cmd/lockgen
