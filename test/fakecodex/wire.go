package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/turnbridge/turnbridge/test/fakecodex/script"
)

// Messages are templates, not structs, so that each can be read against a line
// from the real Codex.

const (
	null       = "null"
	inProgress = "inProgress"
	completed  = "completed"
	failed     = "failed"
	declined   = "declined"
	aborted    = "interrupted"

	finalAnswer = "final_answer"
	commentary  = "commentary"

	idle      = `{"type":"idle"}`
	active    = `{"type":"active","activeFlags":[]}`
	notLoaded = `{"type":"notLoaded"}`
)

func nowMs() int64 { return time.Now().UnixMilli() }

// newID returns a version 7 UUID.
func newID() string {
	ms, r := nowMs(), rand.Uint64()
	return fmt.Sprintf("%08x-%04x-7%03x-8%03x-%012x", ms>>16, ms&0xffff, rand.N(1<<12), r>>52, r&(1<<48-1))
}

// encode returns one line of JSON. Like Codex, it leaves <, > and & as they are.
func encode(v any) []byte {
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		fatal(err)
	}
	return b.Bytes()
}

func quote(text string) string {
	line := encode(text)
	return string(line[:len(line)-1])
}

func quoteOrNull(text string) string {
	if text == "" {
		return null
	}
	return quote(text)
}

// since renders the milliseconds from start to end, if there is an end.
func since(start, end int64) string {
	if end == 0 {
		return null
	}
	return strconv.FormatInt(end-start, 10)
}

func list[T any](values []T, render func(T) string) string {
	parts := make([]string, len(values))
	for i, v := range values {
		parts[i] = render(v)
	}
	return "[" + strings.Join(parts, ",") + "]"
}

func partJSON(p script.Part) string {
	if p.Type == "text" {
		return `{"type":"text","text":` + quote(p.Text) + `,"text_elements":[]}`
	}
	return string(bytes.TrimSpace(encode(p)))
}

// commandJSON is the part that a command's item and its approval request share.
func commandJSON(it *script.Item) (command, actions string) {
	return quote("/bin/bash -lc '" + it.Command + "'"), `[{"type":"unknown","command":` + quote(it.Command) + `}]`
}

func itemJSON(it *script.Item) string {
	times := fmt.Sprintf(`"startedAtMs":%d,"completedAtMs":%s`, it.StartedAtMs, since(0, it.CompletedAtMs))
	switch it.Type {
	case script.UserMessage:
		return fmt.Sprintf(`{"type":"userMessage","id":"%s","clientId":%s,"content":%s,%s}`,
			it.ID, quoteOrNull(it.ClientID), list(it.Content, partJSON), times)
	case script.AgentMessage:
		return fmt.Sprintf(`{"type":"agentMessage","moderation":null,"id":"%s","text":%s,"phase":"%s",`+
			`"memoryCitation":null,"delivery":null,"questions":null,%s}`, it.ID, quote(it.Text()), it.Phase, times)
	case script.FileChange:
		return fmt.Sprintf(`{"type":"fileChange","id":"%s","changes":[{"path":%s,"kind":{"type":"add"},"diff":"hi\n"}],"status":"%s",%s}`,
			it.ID, quote(filepath.Join(it.Cwd, "asked.txt")), it.Status, times)
	case script.CommandExecution:
		source, exit, duration := "agent", null, null
		if it.ProcessID != "" {
			source = "unifiedExecStartup"
		}
		if it.ExitCode != nil {
			exit, duration = strconv.Itoa(*it.ExitCode), since(it.StartedAtMs, it.CompletedAtMs)
		}
		command, actions := commandJSON(it)
		return fmt.Sprintf(`{"type":"commandExecution","id":"%s","pluginId":null,"scriptPath":null,"command":%s,"cwd":%s,`+
			`"processId":%s,"source":"%s","status":"%s","commandActions":%s,"aggregatedOutput":%s,"exitCode":%s,"durationMs":%s,%s}`,
			it.ID, command, quote(it.Cwd), quoteOrNull(it.ProcessID), source, it.Status, actions, quoteOrNull(it.Output), exit, duration, times)
	default:
		return fmt.Sprintf(`{"type":"%s","id":"%s","shape":{"sides":[3,4]},"status":7,%s}`, it.Type, it.ID, times)
	}
}

// turnJSON renders a turn with the given items; extra is appended to its fields.
func turnJSON(h *turnHistory, items []*script.Item, view, extra string) string {
	failure := null
	if h.failure != nil {
		failure = string(h.failure)
	}
	return fmt.Sprintf(`{"id":"%s","clientTurnId":null,"rootTurnId":"%[1]s","items":%s,"itemsView":"%s","status":"%s",`+
		`"error":%s,"startedAt":%s,"completedAt":%s,"durationMs":%s%s}`,
		h.id, list(items, itemJSON), view, h.status, failure,
		since(0, h.startedMs/1000), since(0, h.endedMs/1000), since(h.startedMs, h.endedMs), extra)
}

func errorJSON(info, message string) string {
	if !strings.HasPrefix(info, "{") {
		info = quote(info)
	}
	return fmt.Sprintf(`{"message":%s,"codexErrorInfo":%s,"additionalDetails":null,"misalignment":null}`, quote(message), info)
}

func usageJSON(calls int) string {
	return fmt.Sprintf(`{"totalTokens":%d,"inputTokens":%d,"cachedInputTokens":0,"cacheWriteInputTokens":0,`+
		`"outputTokens":%d,"reasoningOutputTokens":0}`, 15*calls, 10*calls, 5*calls)
}

const rateLimitsJSON = `{"rateLimits":{"limitId":"codex","limitName":null,"normalModelSlug":null,"primary":null,"secondary":null,` +
	`"credits":null,"individualLimit":null,"spendControlReached":null,"planType":null,"rateLimitReachedType":null}}`

func threadJSON(th *thread, withTurns bool) string {
	turns, preview, path := "[]", "", quote(th.path)
	if withTurns {
		turns = list(th.turns, func(h *turnHistory) string { return h.listed("full") })
	}
	if len(th.turns) > 0 && len(th.turns[0].items) > 0 {
		preview = th.turns[0].items[0].Text()
	}
	if th.ephemeral {
		path = null
	}
	return fmt.Sprintf(`{"id":"%[1]s","environments":[{"environmentId":"local","cwd":%[2]s,"runtimeWorkspaceRoots":[%[2]s]}],`+
		`"extra":null,"sessionId":"%[1]s","forkedFromId":null,"attachedToThreadId":null,"parentThreadId":null,"preview":%[3]s,`+
		`"ephemeral":%[4]t,"section":null,"sectionEnteredAt":null,"projectId":null,"historyMode":"paginated",`+
		`"modelProvider":%[5]s,"model":%[6]s,"reasoningEffort":null,"createdAt":%[7]d,"updatedAt":%[8]d,"recencyAt":%[8]d,`+
		`"status":%[9]s,"path":%[10]s,"cwd":%[2]s,"cliVersion":%[11]s,"originator":%[12]s,"source":"vscode",`+
		`"canAcceptDirectInput":true,"threadSource":null,"agentNickname":null,"agentRole":null,"gitInfo":null,"name":null,`+
		`"daybreakEnabled":null,"daybreakProgramPropagationEnrolled":false,"turns":%[13]s}`,
		th.id, quote(th.cwd), quote(preview), th.ephemeral, quote(th.provider), quote(th.model),
		th.created.Unix(), th.updated.Unix(), th.status, path, quote(th.s.cfg.Fake.Version), quote(th.s.client), turns)
}

// settingsJSON is what the results of thread/start and thread/resume share.
func settingsJSON(th *thread) string {
	return fmt.Sprintf(`"model":%s,"modelProvider":%s,"serviceTier":null,"disabledPluginIds":[],"cwd":%s,"runtimeWorkspaceRoots":[%[3]s],`+
		`"instructionSources":[],"approvalPolicy":%s,"approvalsReviewer":%s,"sandbox":%s,"activePermissionProfile":%s,"reasoningEffort":null`,
		quote(th.model), quote(th.provider), quote(th.cwd), th.approval, quote(th.reviewer), th.sandbox, th.profile)
}

func sandboxJSON(mode string, network bool) string {
	switch mode {
	case "danger-full-access", ":danger-full-access":
		return `{"type":"dangerFullAccess"}`
	case "workspace-write", ":workspace":
		return fmt.Sprintf(`{"type":"workspaceWrite","writableRoots":[],"networkAccess":%t,"excludeTmpdirEnvVar":false,"excludeSlashTmp":false}`, network)
	default:
		return fmt.Sprintf(`{"type":"readOnly","networkAccess":%t}`, network)
	}
}

const modelListJSON = `{"data":[{"id":%[1]s,"model":%[1]s,"upgrade":null,"upgradeInfo":null,"availabilityNux":null,"displayName":%[1]s,` +
	`"description":"Scripted.","modelSpecialty":null,"hidden":false,"supportedReasoningEfforts":[` +
	`{"reasoningEffort":"low","description":"Low"},{"reasoningEffort":"medium","description":"Medium"},` +
	`{"reasoningEffort":"high","description":"High"}],"defaultReasoningEffort":"low","inputModalities":["text","image"],` +
	`"supportsPersonality":false,"multiAgentVersion":"v2","additionalSpeedTiers":[],"serviceTiers":[],` +
	`"defaultServiceTier":null,"availableAccessPrograms":null,"isDefault":true}],"nextCursor":null}`

const configJSON = `{"config":{"model":%s,"review_model":null,"model_context_window":null,"model_auto_compact_token_limit":null,` +
	`"model_auto_compact_token_limit_scope":null,"model_provider":"mock","approval_policy":null,"approvals_reviewer":null,` +
	`"sandbox_mode":null,"sandbox_workspace_write":null,"forced_chatgpt_workspace_id":null,"forced_login_method":null,` +
	`"web_search":null,"tools":null,"instructions":null,"developer_instructions":null,"compact_prompt":null,` +
	`"model_reasoning_effort":null,"model_reasoning_summary":null,"model_verbosity":null,"service_tier":null},"origins":{}}`
