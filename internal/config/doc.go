// Package config holds muster's settings: the flags and the file that give them,
// and which source wins.
package config

// DefaultDir is the state folder unless --dir or MUSTER_DIR names another.
const DefaultDir = ".muster"
