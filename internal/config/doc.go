// Package config holds muster's settings: the flags and the file that give them,
// and which source wins.
package config

// DefaultPool names the pool of a server that was given no pool names.
const DefaultPool = "default"

// DefaultDir is the state folder unless --dir or MUSTER_DIR names another.
const DefaultDir = ".muster"
